extern "C" int saxpy_cpu(int n, float a, const float* x, float* y) {
    for (int i = 0; i < n; ++i) y[i] = a * x[i] + y[i];
    return 0;
}

extern "C" int dot_cpu(int n, const float* x, const float* y, float* total) {
    *total = 0.0f;
    for (int i = 0; i < n; ++i) *total += x[i] * y[i];
    return 0;
}

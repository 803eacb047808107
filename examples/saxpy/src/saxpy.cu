#include "device_array.cuh"

__global__ void saxpy_kernel(int n, float a, const float* x, float* y) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = a * x[i] + y[i];
}

extern "C" int saxpy_gpu(int n, float a, const float* x, float* y) {
    DeviceArray on_x, on_y;
    RETURN_ON_ERROR(on_x.upload(x, n));
    RETURN_ON_ERROR(on_y.upload(y, n));
    saxpy_kernel<<<blocks_for(n), threads_per_block>>>(n, a, on_x.data, on_y.data);
    RETURN_ON_ERROR(cudaGetLastError());
    return on_y.download(y);
}

extern "C" const char* gpu_error(int code) {
    return cudaGetErrorString(static_cast<cudaError_t>(code));
}

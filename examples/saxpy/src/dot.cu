#include "device_array.cuh"

__global__ void dot_kernel(int n, const float* x, const float* y, float* total) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    float sum = i < n ? x[i] * y[i] : 0.0f;
    for (int lanes = warpSize / 2; lanes > 0; lanes /= 2) {
        sum += __shfl_down_sync(0xffffffff, sum, lanes);
    }
    if (threadIdx.x % warpSize == 0) atomicAdd(total, sum);
}

extern "C" int dot_gpu(int n, const float* x, const float* y, float* total) {
    DeviceArray on_x, on_y, on_total;
    *total = 0.0f;
    RETURN_ON_ERROR(on_x.upload(x, n));
    RETURN_ON_ERROR(on_y.upload(y, n));
    RETURN_ON_ERROR(on_total.upload(total, 1));
    dot_kernel<<<blocks_for(n), threads_per_block>>>(n, on_x.data, on_y.data, on_total.data);
    RETURN_ON_ERROR(cudaGetLastError());
    return on_total.download(total);
}

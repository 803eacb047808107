#pragma once

#include <cuda_runtime.h>

#define RETURN_ON_ERROR(call) \
    if (cudaError_t error = (call)) return error

constexpr int threads_per_block = 256;

inline int blocks_for(int n) { return n > 0 ? (n - 1) / threads_per_block + 1 : 1; }

// An array of floats in GPU memory. The memory is freed when the array goes out of scope.
struct DeviceArray {
    float* data = nullptr;
    size_t bytes = 0;

    DeviceArray() = default;
    DeviceArray(const DeviceArray&) = delete;
    DeviceArray& operator=(const DeviceArray&) = delete;
    ~DeviceArray() { cudaFree(data); }

    cudaError_t upload(const float* from, int n) {
        bytes = sizeof(float) * n;
        RETURN_ON_ERROR(cudaMalloc(&data, bytes));
        return cudaMemcpy(data, from, bytes, cudaMemcpyHostToDevice);
    }

    cudaError_t download(float* to) const {
        return cudaMemcpy(to, data, bytes, cudaMemcpyDeviceToHost);
    }
};

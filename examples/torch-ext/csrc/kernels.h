#pragma once
#include <cuda_runtime_api.h>

#include <cstdint>

// kernels.cu defines these templates for float and double.
template <typename T>
void launch_forward(const T* gate, const T* up, T* out, int64_t count, cudaStream_t stream);

template <typename T>
void launch_backward(const T* grad, const T* gate, const T* up, T* grad_gate, T* grad_up,
                     int64_t count, cudaStream_t stream);

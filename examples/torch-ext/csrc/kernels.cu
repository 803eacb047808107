#include "kernels.h"

constexpr int kThreads = 256;

template <typename T>
__global__ void forward(const T* gate, const T* up, T* out, int64_t count) {
  int64_t i = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  if (i < count) out[i] = gate[i] / (1 + exp(-gate[i])) * up[i];
}

template <typename T>
__global__ void backward(const T* grad, const T* gate, const T* up, T* grad_gate, T* grad_up,
                         int64_t count) {
  int64_t i = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  if (i >= count) return;
  T sigmoid = 1 / (1 + exp(-gate[i]));
  grad_gate[i] = grad[i] * up[i] * sigmoid * (1 + gate[i] * (1 - sigmoid));
  grad_up[i] = grad[i] * gate[i] * sigmoid;
}

template <typename T>
void launch_forward(const T* gate, const T* up, T* out, int64_t count, cudaStream_t stream) {
  forward<<<count / kThreads + 1, kThreads, 0, stream>>>(gate, up, out, count);
}

template <typename T>
void launch_backward(const T* grad, const T* gate, const T* up, T* grad_gate, T* grad_up,
                     int64_t count, cudaStream_t stream) {
  backward<<<count / kThreads + 1, kThreads, 0, stream>>>(grad, gate, up, grad_gate, grad_up, count);
}

#define INSTANTIATE(T)                                                         \
  template void launch_forward(const T*, const T*, T*, int64_t, cudaStream_t); \
  template void launch_backward(const T*, const T*, const T*, T*, T*, int64_t, cudaStream_t);
INSTANTIATE(float)
INSTANTIATE(double)

#include <torch/extension.h>

#include <ATen/cuda/CUDAContext.h>

namespace {

template <typename T>
__global__ void scale_kernel(T* values, T factor, int64_t count) {
  int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (i < count) values[i] *= factor;
}

}  // namespace

torch::Tensor scale(torch::Tensor input, double factor) {
  torch::Tensor out = input.clone(torch::MemoryFormat::Contiguous);
  AT_DISPATCH_FLOATING_TYPES(out.scalar_type(), "scale", [&] {
    scale_kernel<scalar_t><<<out.numel() / 256 + 1, 256, 0, at::cuda::getCurrentCUDAStream()>>>(
        out.data_ptr<scalar_t>(), factor, out.numel());
  });
  return out;
}

#include <torch/extension.h>

template <typename T>
__global__ void softplus_kernel(T* values, int64_t count) {
  int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (i < count) values[i] = log1p(exp(values[i]));
}

torch::Tensor softplus(torch::Tensor input) {
  torch::Tensor out = input.clone(torch::MemoryFormat::Contiguous);
  AT_DISPATCH_FLOATING_TYPES(out.scalar_type(), "softplus", [&] {
    softplus_kernel<<<out.numel() / 256 + 1, 256>>>(out.data_ptr<scalar_t>(), out.numel());
  });
  return out;
}

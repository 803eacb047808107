#include <ATen/Dispatch.h>
#include <ATen/core/Tensor.h>
#include <ATen/cuda/CUDAContext.h>
#include <ATen/ops/empty_like.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAGuard.h>
#include <torch/library.h>

#include "kernels.h"

namespace {

using at::Tensor;

// Checks that `tensor` has the shape, dtype and device of `gate`, and returns it as contiguous.
Tensor like(const Tensor& gate, const Tensor& tensor) {
  TORCH_CHECK(tensor.sizes() == gate.sizes() && tensor.dtype() == gate.dtype() &&
                  tensor.device() == gate.device(),
              "swiglu takes tensors of one shape, dtype and device");
  return tensor.contiguous();
}

Tensor forward(const Tensor& any_gate, const Tensor& any_up) {
  Tensor gate = any_gate.contiguous(), up = like(gate, any_up), out = at::empty_like(gate);
  c10::cuda::CUDAGuard device(gate.device());
  AT_DISPATCH_FLOATING_TYPES(gate.scalar_type(), "swiglu", [&] {
    launch_forward(gate.data_ptr<scalar_t>(), up.data_ptr<scalar_t>(), out.data_ptr<scalar_t>(),
                   gate.numel(), at::cuda::getCurrentCUDAStream());
  });
  C10_CUDA_KERNEL_LAUNCH_CHECK();
  return out;
}

std::tuple<Tensor, Tensor> backward(const Tensor& any_grad, const Tensor& any_gate,
                                    const Tensor& any_up) {
  Tensor gate = any_gate.contiguous(), grad = like(gate, any_grad), up = like(gate, any_up);
  Tensor grad_gate = at::empty_like(gate), grad_up = at::empty_like(gate);
  c10::cuda::CUDAGuard device(gate.device());
  AT_DISPATCH_FLOATING_TYPES(gate.scalar_type(), "swiglu_backward", [&] {
    launch_backward(grad.data_ptr<scalar_t>(), gate.data_ptr<scalar_t>(), up.data_ptr<scalar_t>(),
                    grad_gate.data_ptr<scalar_t>(), grad_up.data_ptr<scalar_t>(), gate.numel(),
                    at::cuda::getCurrentCUDAStream());
  });
  C10_CUDA_KERNEL_LAUNCH_CHECK();
  return {grad_gate, grad_up};
}

}  // namespace

TORCH_LIBRARY(swiglu, library) {
  library.def("forward(Tensor gate, Tensor up) -> Tensor");
  library.def("backward(Tensor grad, Tensor gate, Tensor up) -> (Tensor, Tensor)");
}

TORCH_LIBRARY_IMPL(swiglu, CUDA, library) {
  library.impl("forward", forward);
  library.impl("backward", backward);
}

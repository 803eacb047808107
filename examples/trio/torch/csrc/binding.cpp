#include <Python.h>

#include <ATen/core/Tensor.h>
#include <ATen/ops/empty_like.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>
#include <torch/library.h>

#include "rmsnorm.h"

namespace {

at::Tensor rms_norm(const at::Tensor& input, double epsilon) {
  TORCH_CHECK(input.scalar_type() == at::kFloat, "rms_norm takes float32");
  c10::cuda::CUDAGuard guard(input.device());
  at::Tensor rows = input.contiguous();
  at::Tensor output = at::empty_like(rows);
  if (rows.numel() == 0) return output;

  int64_t columns = rows.size(-1);
  const char* error =
      rmsnorm_forward(rows.const_data_ptr<float>(), output.mutable_data_ptr<float>(),
                      rows.numel() / columns, columns, epsilon, c10::cuda::getCurrentCUDAStream());
  TORCH_CHECK(error == nullptr, error);
  return output;
}

}  // namespace

TORCH_LIBRARY(rmsnorm, m) { m.def("forward(Tensor input, float epsilon) -> Tensor"); }
TORCH_LIBRARY_IMPL(rmsnorm, CUDA, m) { m.impl("forward", &rms_norm); }

// The module is empty. Importing it registers the operator.
PyMODINIT_FUNC PyInit__C() {
  static PyModuleDef module = {PyModuleDef_HEAD_INIT, "_C"};
  return PyModule_Create(&module);
}

#include <torch/extension.h>

torch::Tensor scale(torch::Tensor input, double factor);
torch::Tensor softplus(torch::Tensor input);

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
  m.def("scale", &scale);
  m.def("softplus", &softplus);
}

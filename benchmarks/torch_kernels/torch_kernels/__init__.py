"""Two small kernel files that include torch/extension.h, with their bindings in a third file."""

import torch  # noqa: F401 (it loads the libraries that _C needs)

from torch_kernels._C import scale, softplus

__all__ = ["scale", "softplus"]

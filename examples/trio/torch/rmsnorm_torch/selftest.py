"""Compare the operator with PyTorch's own, on a GPU."""

import torch

from rmsnorm_torch import rms_norm

for shape in ((1, 1), (3, 1000), (4, 5, 4096)):
    values = torch.randn(shape, device="cuda")
    expected = torch.nn.functional.rms_norm(values, shape[-1:], eps=1e-6)
    torch.testing.assert_close(rms_norm(values), expected)
print("rms_norm is right on", torch.cuda.get_device_name())

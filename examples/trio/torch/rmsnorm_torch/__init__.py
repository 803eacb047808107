"""RMS normalization as a PyTorch operator."""

import rmsnorm_core  # noqa: F401 (the binding calls its library)
import torch

from rmsnorm_torch import _C  # noqa: F401


def rms_norm(input, epsilon=1e-6):
    """Scale the last dimension of a CUDA tensor so that its root mean square is 1."""
    return torch.ops.rmsnorm.forward(input, epsilon)

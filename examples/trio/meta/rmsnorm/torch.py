"""The PyTorch interface."""

from rmsnorm_torch import rms_norm

__all__ = ["rms_norm"]

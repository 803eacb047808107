"""RMS normalization on a GPU. Use `rmsnorm.torch`, which needs the extra `torch`."""

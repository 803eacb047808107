"""The kernels are in `_heavy`."""

"""Compute silu(gate) * up in one CUDA kernel, with support for autograd."""

import torch

from . import _C as _C


def swiglu(gate, up):
    """Return silu(gate) * up, for two float32 or float64 CUDA tensors of the same shape."""
    return torch.ops.swiglu.forward(gate, up)


@torch.library.register_fake("swiglu::forward")
def _forward_shape(gate, up):
    return gate.new_empty(gate.shape)


@torch.library.register_fake("swiglu::backward")
def _backward_shapes(grad, gate, up):
    return gate.new_empty(gate.shape), gate.new_empty(gate.shape)


def _save(ctx, inputs, output):
    ctx.save_for_backward(*inputs)


def _gradients(ctx, grad):
    return torch.ops.swiglu.backward(grad, *ctx.saved_tensors)


torch.library.register_autograd("swiglu::forward", _gradients, setup_context=_save)

"""These tests need no GPU."""

import torch
from swiglu import swiglu


def test_the_operator_and_its_gradient_are_registered():
    gate = torch.empty(3, 5, device="meta", requires_grad=True)
    swiglu(gate, gate).sum().backward()
    assert gate.grad.shape == (3, 5)

import pytest
import torch
from swiglu import swiglu


def reference(gate, up):
    return torch.nn.functional.silu(gate) * up


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("shape", [(0, 4), (1, 1), (257, 3), (1024, 4096)])
def test_values_and_gradients_are_pytorchs_own(shape, dtype):
    torch.manual_seed(0)
    gate, up, grad = 4 * torch.randn(3, *shape, dtype=dtype, device="cuda").mT  # not contiguous
    inputs = (gate.requires_grad_(), up.requires_grad_())
    ours, theirs = swiglu(*inputs), reference(*inputs)
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(
        torch.autograd.grad(ours, inputs, grad), torch.autograd.grad(theirs, inputs, grad)
    )


def test_tensors_that_do_not_match_are_refused():
    with pytest.raises(RuntimeError, match="one shape"):
        swiglu(torch.ones(2, device="cuda"), torch.ones(3, device="cuda"))

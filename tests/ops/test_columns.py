from functools import partial

import pytest
import torch
from torch.utils import checkpoint

from adaptive_gnn.device import launcher
from adaptive_gnn.ops import columns
from adaptive_gnn.planning import policy


@pytest.fixture
def launches(monkeypatch):
    blocks, launch = [], launcher.enqueue
    monkeypatch.setattr(policy, "TALL_SUM_WORK", 1)
    monkeypatch.setattr(
        launcher, "enqueue", lambda *given: blocks.append(given[2]) or launch(*given)
    )
    return blocks


@pytest.mark.parametrize(
    ("dtype", "rows", "width"),
    [
        (torch.float32, 1, 64),
        (torch.float32, 1000, 36),
        (torch.float32, 70, 41),
        (torch.float64, 3000, 2),
        (torch.bfloat16, 700, 24),
    ],
    ids=str,
)
def test_sums_of_integers_are_exact(cuda_backend, launches, dtype, rows, width):
    matrix = torch.randint(-9, 10, (rows, width), device=cuda_backend).to(dtype)
    matrix[-1, -1] = torch.inf
    with torch.no_grad():
        for _ in range(2):
            assert torch.equal(columns.column_sums(matrix), matrix.double().sum(0).to(dtype))
    assert len(launches) == 2


@pytest.mark.gpu
@pytest.mark.parametrize("width", [1, 16, 47, 256])
def test_many_blocks_give_the_same_bits_each_time(launches, width):
    matrix = torch.randn(10**6, width, device="cuda")
    with torch.no_grad():
        first, *others = (columns.column_sums(matrix) for _ in range(20))
    assert min(launches) > 900
    assert all(torch.equal(first, other) for other in others)
    torch.testing.assert_close(first.double(), matrix.double().sum(0), rtol=0, atol=1e-2)


@pytest.mark.parametrize("frozen", [False, True])
def test_linear_has_pytorchs_gradients(cuda_backend, launches, frozen):
    options = {"dtype": torch.float64, "device": cuda_backend, "requires_grad": not frozen}
    x, weight, bias = (torch.randn(shape, **options) for shape in ((9, 3), (2, 3), (2,)))
    wanted = [t for t in (x, weight, bias.requires_grad_()) if t.requires_grad]

    def derivatives(linear):
        loss = linear(x, weight, bias).relu_().pow(3).sum()
        first = torch.autograd.grad(loss, wanted, retain_graph=True)
        (of_bias,) = torch.autograd.grad(loss, bias, create_graph=True)
        return loss, first, torch.autograd.grad(of_bias.square().sum(), wanted)

    torch.testing.assert_close(derivatives(columns.linear), derivatives(torch.nn.functional.linear))
    assert launches


def test_linear_under_autocast(cuda_backend, launches):
    layer, x = torch.nn.Linear(3, 24).to(cuda_backend), torch.randn(9, 3, device=cuda_backend)
    with torch.autocast(cuda_backend, torch.bfloat16):
        outputs = columns.linear(x, layer.weight, layer.bias), layer(x)
    torch.testing.assert_close(*outputs)
    torch.testing.assert_close(
        *(torch.autograd.grad(y.square().sum(), layer.bias) for y in outputs)
    )
    assert len(launches) == 1


def checkpointed(linear, x, weight, bias):
    """Keeps the product from the first run, and refuses it if it has been edited."""
    keep = partial(checkpoint.create_selective_checkpoint_contexts, [torch.ops.aten.addmm.default])
    return checkpoint.checkpoint(
        lambda x: linear(x, weight, bias).sin(), x, use_reentrant=False, context_fn=keep
    )


def edited_through_a_view(linear, *inputs):
    out = linear(*inputs)
    out[:3].mul_(2)
    return out.add_(1).sin()


@pytest.mark.parametrize("use", [checkpointed, edited_through_a_view])
def test_linears_result_serves_as_pytorchs_does(cuda_backend, launches, use):
    options = {"dtype": torch.float64, "device": cuda_backend, "requires_grad": True}
    inputs = [torch.randn(shape, **options) for shape in ((9, 3), (2, 3), (2,))]
    linears = columns.linear, torch.nn.functional.linear
    torch.testing.assert_close(
        *(torch.autograd.grad(use(f, *inputs).sum(), inputs) for f in linears)
    )
    assert len(launches) == 1

import re
from contextlib import nullcontext

import pytest
import torch
from torch.nn import functional
from torch.utils import checkpoint

from adaptive_gnn.device import availability, devices, launcher
from adaptive_gnn.ops.norms import layer_norm
from adaptive_gnn.planning import policy
from cupy_kernels import norms, runtime
from cupy_kernels.errors import KernelError


@pytest.fixture
def launches(monkeypatch):
    blocks, launch = [], launcher.enqueue
    monkeypatch.setattr(policy, "NORMALISED_ROWS", 1)
    monkeypatch.setattr(
        launcher, "enqueue", lambda *given: blocks.append(given[2]) or launch(*given)
    )
    return blocks


def stock(x, weight=None, bias=None, eps=1e-5):
    return functional.layer_norm(x, x.shape[-1:], weight, bias, eps)


def operands(device, *shape, dtype=torch.float64):
    shapes = (shape, shape[-1:], shape[-1:])
    return [torch.randn(each).to(device, dtype).requires_grad_() for each in shapes]


def outcome(norm, inputs, grad):
    out = norm(*inputs, 1e-3)
    wanted = [t for t in inputs if t is not None and t.requires_grad]
    return out, *torch.autograd.grad(out, wanted, grad.to(out.dtype))


def assert_near_float64(found, inputs, grad):
    exact = [t.detach().double().requires_grad_() for t in inputs]
    for ours, expected in zip(found, outcome(stock, exact, grad), strict=True):
        error = max(torch.finfo(ours.dtype).eps, 1e-14 if ours.itemsize == 8 else 2e-6)
        assert (ours - expected).abs().max() <= error * expected.abs().max()


@pytest.mark.parametrize(
    ("dtype", "shape"),
    [
        (torch.float32, (1, 4)),
        (torch.float32, (1100, 16)),
        (torch.float32, (3, 50, 100)),
        (torch.float32, (37, 1024)),
        (torch.float64, (70, 258)),
        (torch.float16, (300, 24)),
        (torch.bfloat16, (150, 128)),
    ],
    ids=str,
)
def test_values_and_gradients(cuda_backend, launches, dtype, shape):
    inputs = operands(cuda_backend, *shape, dtype=dtype)
    grad = torch.randn_like(inputs[0])
    found = outcome(layer_norm, inputs, grad)
    assert {t.dtype for t in found} == {dtype}
    assert_near_float64(found, inputs, grad)
    assert all(map(torch.equal, found, outcome(layer_norm, inputs, grad)))
    assert len(launches) == 4


def test_a_block_takes_many_batches(cuda_backend, launches, monkeypatch):
    monkeypatch.setattr(norms, "_SUMMING_BLOCKS", 2)
    inputs = operands(cuda_backend, 2001, 8)
    grad = torch.randn_like(inputs[0])
    assert_near_float64(outcome(layer_norm, inputs, grad), inputs, grad)
    assert launches[1] == 2


@pytest.mark.parametrize("roles", ["g--", "gg-", "g-g", "gff", "fgf", "ffg"])
def test_absent_and_frozen_operands(cuda_backend, launches, roles):
    pairs = zip(operands(cuda_backend, 9, 8), roles, strict=True)
    inputs = [None if role == "-" else t.requires_grad_(role == "g") for t, role in pairs]
    grad = torch.randn(8, device=cuda_backend).double().expand(9, 8)
    torch.testing.assert_close(outcome(layer_norm, inputs, grad), outcome(stock, inputs, grad))
    assert len(launches) == 2


def test_rows_far_from_the_origin(cuda_backend, launches):
    x, weight, bias = operands(cuda_backend, 20, 100, dtype=torch.float32)
    x = x.detach() + 1e5
    x[0] = 12345.678
    inputs, grad = (x.requires_grad_(), weight, bias), torch.randn_like(x)
    assert_near_float64(outcome(layer_norm, inputs, grad), inputs, grad)
    assert launches


def test_nan_stays_in_its_row(cuda_backend, launches):
    inputs = operands(cuda_backend, 9, 6)
    inputs[0].data[2, 5], inputs[0].data[8, 0] = torch.nan, torch.inf
    grad = torch.randn_like(inputs[0])
    results = (outcome(norm, inputs, grad) for norm in (layer_norm, stock))
    torch.testing.assert_close(*results, equal_nan=True)
    assert launches


def test_operands_at_odd_addresses(cuda_backend, launches):
    flat = torch.randn(89, device=cuda_backend).double().requires_grad_()
    inputs = flat[1:73].view(9, 8), flat[73:81], flat[1:17:2]
    grad = flat.detach()[3:75].view(9, 8)
    assert_near_float64(outcome(layer_norm, inputs, grad), inputs, grad)
    assert launches


@pytest.mark.parametrize("of_terms", [torch.float32, torch.bfloat16], ids=str)
def test_autocast_gives_float32(cuda_backend, launches, monkeypatch, of_terms):
    x, *terms = operands(cuda_backend, 70, 36, dtype=torch.bfloat16)
    inputs = [x, *(term.detach().to(of_terms).requires_grad_() for term in terms)]
    if cuda_backend == "cpu":
        monkeypatch.setattr(devices, "is_under_autocast", lambda _: True)
    grad = torch.randn(x.shape, device=cuda_backend)
    with torch.autocast("cuda", torch.bfloat16) if x.is_cuda else nullcontext():
        out = layer_norm(*inputs, 1e-3)
    assert out.dtype is torch.float32
    for create_graph in (True, False):
        found = torch.autograd.grad(out, inputs, grad, create_graph=create_graph)
        assert_near_float64((out, *found), inputs, grad)
    assert len(launches) == 2


def second_derivatives(norm, inputs):
    first = torch.autograd.grad(norm(*inputs).sin().sum(), inputs, create_graph=True)
    return torch.autograd.grad(sum(each.square().sum() for each in first), inputs)


def batched_gradients(norm, inputs):
    grads = torch.arange(216).to(inputs[0]).sin().view(3, 9, 8)
    return torch.autograd.grad(norm(*inputs), inputs, grads, is_grads_batched=True)


def edited(norm, inputs):
    out = norm(*inputs)
    assert out._base is None
    out[:3].mul_(2)
    return torch.autograd.grad(out.relu_().sum(), inputs)


def checkpointed(norm, inputs):
    out = checkpoint.checkpoint(norm, *inputs, use_reentrant=False)
    return torch.autograd.grad(out.sin().sum(), inputs)


class Stop(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x.clone())
    backward = staticmethod(lambda ctx, grad: None)


def without_a_gradient(norm, inputs):
    return torch.autograd.grad(Stop.apply(norm(*inputs)).sum(), inputs, allow_unused=True)


@pytest.mark.parametrize(
    "use", [second_derivatives, batched_gradients, edited, checkpointed, without_a_gradient]
)
def test_it_serves_as_pytorchs_does(cuda_backend, launches, use):
    inputs = operands(cuda_backend, 9, 8)
    torch.testing.assert_close(use(layer_norm, inputs), use(stock, inputs))
    assert launches


def test_other_calls_are_pytorchs(cuda_backend, launches):
    x, weight, bias = operands(cuda_backend, 8, 8)
    for other in (x.t(), x[:0], x[0], x[:, :7].contiguous(), x.repeat(1, 65)):
        assert torch.equal(layer_norm(other), stock(other))
    torch.testing.assert_close(torch.vmap(layer_norm)(x.view(2, 4, 8)), stock(x.view(2, 4, 8)))
    for wrong in ((x, weight[:4]), (x, weight.float()), (x, None, bias[None]), (x.long(),)):
        with pytest.raises(RuntimeError) as expected:
            stock(*wrong)
        with pytest.raises(RuntimeError, match=re.escape(str(expected.value))):
            layer_norm(*wrong)
    assert not launches


@pytest.mark.parametrize("failing", ["layer_norm", "layer_norm_backward"])
def test_a_failed_kernel_gives_way(cuda_backend, launches, monkeypatch, failing):
    def load(source, device, load=runtime.load):
        if source.name == failing:
            raise runtime.failures.setdefault(device, KernelError("it failed", ""))
        return load(source, device)

    launcher.load.cache_clear()
    monkeypatch.setattr(runtime, "load", load)
    monkeypatch.setattr(runtime, "failures", {})
    monkeypatch.setattr(availability, "_warned", {})
    monkeypatch.setattr(availability, "_to_warn_of", None)
    inputs = operands(cuda_backend, 9, 8)
    grad = torch.randn_like(inputs[0])
    with pytest.warns(RuntimeWarning, match="it failed"):
        assert_near_float64(outcome(layer_norm, inputs, grad), inputs, grad)


@pytest.mark.gpu
@pytest.mark.parametrize("width", [16, 128, 1000])
def test_many_blocks_give_the_same_bits_each_time(launches, width):
    inputs = operands("cuda", 200_001, width, dtype=torch.float32)
    grad = torch.randn_like(inputs[0])
    first = outcome(layer_norm, inputs, grad)
    assert_near_float64(first, inputs, grad)
    for _ in range(10):
        assert all(map(torch.equal, first, outcome(layer_norm, inputs, grad)))
    assert len(launches) == 22


@pytest.mark.gpu
def test_a_cuda_graph_replays_it(launches):
    inputs = operands("cuda", 5000, 64, dtype=torch.float32)
    grad, graph, stream = torch.randn_like(inputs[0]), torch.cuda.CUDAGraph(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        outcome(layer_norm, inputs, grad)
    with torch.cuda.graph(graph, stream=stream):
        found = outcome(layer_norm, inputs, grad)
    inputs[0].data.normal_()
    graph.replay()
    assert_near_float64(found, inputs, grad)
    assert len(launches) == 4

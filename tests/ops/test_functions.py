"""Element-wise functions of lazy tensors against PyTorch's, value by value."""

import math

import pytest
import torch
import torch.nn.functional as F

import adaptive_gnn as ag
from adaptive_gnn.capture.lazy import calls, functions
from adaptive_gnn.capture.lazy.message import Message
from adaptive_gnn.capture.lazy.tensor import defer
from adaptive_gnn.graph import records
from adaptive_gnn.ir.expression import derivative, leaky_relu, load, renumber
from adaptive_gnn.ir.lowering import lower
from adaptive_gnn.ir.operator import Operand, describe
from adaptive_gnn.ir.reducers import NONE
from adaptive_gnn.ops.autograd import apply
from adaptive_gnn.planning.planner import execute_plain
from cupy_kernels import runtime
from cupy_kernels.schedule import Schedule
from cupy_kernels.source import operator_source
from cupy_kernels.spelling import statements
from tests.support.functions import BINARY, UNARY

functions.register()

DTYPES = [torch.float32, torch.float64, torch.float16, torch.bfloat16]
RELATIVE = {torch.float64: 1e-12, torch.float32: 1e-5, torch.float16: 4e-3, torch.bfloat16: 3e-2}
KINKS = [0, 0.1, 0.3, 0.5, 1, 2, 3, 6, 20]
EXTREMES = [1e-300, 1e-40, 1e-30, 1e-6, 21, 50, 88, 100, 700, 800, 1e4, 1e7, 1e30, 1e300, math.inf]


def points(dtype):
    sizes = torch.tensor([*KINKS, *EXTREMES, *torch.linspace(0.05, 9, 39)], dtype=torch.float64)
    return torch.cat([sizes, -sizes, torch.tensor([math.nan, math.nan])]).to(dtype).view(-1, 4)


def lazy(x):
    ids = torch.arange(len(x), device=x.device)
    return defer(Message.of_rows(x, 0, (records.lookup(ids), len(x)), "test"))


def fused(function, *inputs):
    return function(*map(lazy, inputs)).pending().evaluate()


def in_bulk(function, *inputs):
    """On the CPU, PyTorch's code for the last few elements treats NaN unlike that for the rest."""
    size = inputs[0].numel()
    padded = [F.pad(t.flatten(), (0, -size % 256), value=1) for t in inputs]
    return function(*padded)[:size].view(inputs[0].shape)


def derivatives(run, function, inputs, order):
    inputs = [t.detach().requires_grad_() for t in inputs]
    results = [run(function, *inputs)]
    for step in range(order):
        if not results[-1].requires_grad:
            results += map(torch.zeros_like, inputs)
            continue
        options = {"create_graph": step + 1 < order, "materialize_grads": True}
        results += torch.autograd.grad(results[-1], inputs, torch.ones_like(inputs[0]), **options)
    return [t.detach().cpu() for t in results]


def assert_close(actual, expected, inputs):
    """The absolute term allows for formulas that cancel, such as ``1 - tanh(x) ** 2``.

    PyTorch's own kernels disagree on whether ``gelu(inf)`` is infinite or NaN.
    """
    relative = RELATIVE[expected.dtype]
    assert actual.dtype == expected.dtype
    agrees = torch.isclose(actual.double(), expected.double(), relative, relative, equal_nan=True)
    agrees |= ~(actual.isfinite() | expected.isfinite() | inputs[0].cpu().isfinite())
    assert agrees.all(), [t[~agrees].tolist() for t in (*inputs, actual, expected)]


def compare(function, inputs, device, order=1):
    """A 16-bit result may also be the float32 one, rounded, in which no step overflows."""
    moved = [t.to(device) for t in inputs]
    expected = derivatives(in_bulk, function, moved, order)
    actual = derivatives(fused, function, moved, order)
    assert ag.report().accelerated >= 2 and ag.report().fallbacks == 0
    if inputs[0].itemsize == 2 and function not in EXACT:
        wide = derivatives(in_bulk, function, [t.float() for t in moved], order)
        for i in range(len(expected)):
            is_wide = torch.isclose(actual[i], wide[i].to(actual[i]), 0.01, 1e-4, equal_nan=True)
            expected[i] = torch.where(is_wide, actual[i], expected[i])
    for a, b in zip(actual, expected, strict=True):
        assert_close(a, b, inputs)


EXACT = [*BINARY.values(), *(f for name, f in UNARY.items() if "clamp" in name)]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("name", UNARY)
def test_values_and_gradients(device, name, dtype):
    compare(UNARY[name], [points(dtype)], device)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("name", BINARY)
def test_ties_and_nan_on_either_side(backend, name, dtype):
    values = torch.tensor([-math.inf, -1, 0, 0.1, 2, math.inf, math.nan], dtype=dtype)
    pairs = [t.contiguous() for t in torch.meshgrid(values, values, indexing="ij")]
    compare(BINARY[name], pairs, backend)


@pytest.mark.parametrize("name", UNARY)
def test_second_derivatives(device, name):
    x = points(torch.float64)
    is_moderate = (x.abs() < 200) & (x.abs() > 1e-10) | (x == 0)
    compare(UNARY[name], [x.where(is_moderate, 1)], device, order=2)


@pytest.mark.parametrize("dtype", DTYPES[2:], ids=str)
def test_a_kink_sees_the_rounded_argument(backend, dtype):
    """1 + 2**-12 is 1 in 16 bits, and so a tie."""
    a = torch.tensor([[1.0, 1, 0.5, 2]], dtype=dtype)
    inputs = [a, torch.full_like(a, 2**-12)]

    def function(a, b):
        return (a + b).clamp(max=1) + torch.maximum(a + b, a)

    actual = derivatives(fused, function, [t.to(backend) for t in inputs], 1)
    assert all(map(torch.equal, actual, derivatives(in_bulk, function, inputs, 1)))


def test_a_rounded_argument_in_a_wider_message(backend):
    a, b = torch.randn(5, 4).bfloat16().to(backend), torch.randn(5, 4).double().to(backend)
    assert torch.equal(fused(lambda a, b: (a * a).maximum(b), a, b), (a * a).maximum(b))


def every_function(dtype, with_gradients, device="cpu"):
    """One operator, in which a second operand picks a function of the first for each edge."""
    x, expr, constants = points(dtype).view(1, -1), load(0), ()
    for number, function in enumerate(UNARY.values()):
        message = function(lazy(x.to(device))).pending()
        own = renumber(message.expr, int, len(constants).__add__)
        own = derivative(own, 0, ("lit", 1.0)) if with_gradients else own
        expr = ("select", ("eq", load(1), ("lit", float(number))), own, expr)
        constants += message.constants
    shape, ids = (x.shape[1],), torch.zeros(len(UNARY), dtype=torch.long)
    operands = (Operand("e", shape, dtype), Operand("e", (), dtype))
    tensors = (x.repeat(len(UNARY), 1), torch.arange(len(UNARY), dtype=dtype))
    op = describe(expr, operands, shape, "e", NONE, shape, dtype)
    return op, ag.Graph.from_edges(ids, ids), tensors, constants


def assert_every_function(actual, x, with_gradients):
    for row, function in zip(actual.cpu(), UNARY.values(), strict=True):
        expected = derivatives(in_bulk, function, [x.to(actual.device)], 1)
        assert_close(row, expected[with_gradients], [x])


@pytest.mark.parametrize("with_gradients", [False, True])
@pytest.mark.parametrize("dtype", DTYPES[:2], ids=str)
def test_the_cuda_sources(cuda_backend, dtype, with_gradients):
    op, graph, tensors, constants = every_function(dtype, with_gradients, cuda_backend)
    moved = [t.to(cuda_backend) for t in tensors]
    actual = apply(op, graph.to(cuda_backend), moved, constants)
    assert_every_function(actual, tensors[0][0], with_gradients)


@pytest.mark.parametrize("with_gradients", [False, True])
def test_the_plain_fallback(with_gradients):
    call = every_function(torch.float64, with_gradients)
    assert_every_function(execute_plain(*call)[0], call[2][0][0], with_gradients)


@pytest.mark.parametrize("dtype", DTYPES[:2], ids=str)
def test_nvrtc_knows_every_function(dtype):
    if reason := runtime.missing_requirement():
        pytest.skip(reason)
    from cupy_kernels.compiler import compile_source

    computation = lower(every_function(dtype, False)[0]).computation
    source = operator_source(computation, Schedule("edge", 4, 2, unroll=1), 1, "int32", False)
    assert compile_source(source, 90).startswith(b"\x7fELF")


def test_the_spelling_of_a_gradient():
    expr = derivative(leaky_relu(load(0), ("const", 0)), 0, load(1))
    assert statements(expr).replace("const auto ", "") == (
        "t0 = Real(in0[i]); t1 = Real(0.0); t2 = t0 > t1; t3 = Real(in1[i]); t4 = t2 ? t3 : t1; "
        "t5 = t2 ? t1 : t3; t6 = Real(args.constants[0]); t7 = t5 * t6; t8 = t4 + t7; return t8;"
    )


@pytest.mark.parametrize("dtype", DTYPES[:2], ids=str)
@pytest.mark.parametrize(
    "name", ["exp", "expm1", "log", "log1p", "tanh", "erf", "sin", "cos", "power -2.5", "power 5"]
)
def test_cpu_functions_are_accurate_over_the_whole_range(name, dtype):
    integers = torch.int32 if dtype == torch.float32 else torch.int64
    bits = torch.randint(torch.iinfo(integers).min, torch.iinfo(integers).max, (40_000,))
    spans = [torch.linspace(-size, size, 20_000, dtype=dtype) for size in (1, 7, 750, 1e6)]
    x, info = torch.cat([bits.to(integers).view(dtype), *spans]).view(-1, 8), torch.finfo(dtype)
    torch.testing.assert_close(
        fused(UNARY[name], x),
        UNARY[name](x.double()).to(dtype),
        rtol=6 * info.eps,
        atol=2 * info.tiny * info.eps,
        equal_nan=True,
    )


@pytest.mark.parametrize("dtype", DTYPES[:2], ids=str)
@pytest.mark.parametrize("exponent", [1e-30, 1 + 1e-9, 301, -300, 1e30])
def test_extreme_exponents(device, exponent, dtype):
    x = torch.cat([points(dtype), torch.linspace(0.7, 1.4, 40, dtype=dtype).view(-1, 4)])
    expected = (x.double() ** torch.tensor(exponent, dtype=dtype).item()).to(dtype)
    actual = fused(lambda x: x**exponent, x.to(device)).cpu()
    info = torch.finfo(dtype)
    torch.testing.assert_close(
        actual, expected, rtol=300 * info.eps, atol=info.tiny, equal_nan=True
    )


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_bounds_are_rounded_as_in_pytorch(dtype):
    for bound in (torch.randn(300).double() * 10.0 ** torch.randint(-42, 4, (300,))).tolist():
        step = calls.read("clamp_min", (None, bound), {})
        assert step.constants_for(dtype) == (torch.tensor(bound, dtype=dtype).item(),)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.clamp(),
        lambda x: x.clamp(min="0"),
        lambda x: x.clamp(max=1e300),
        lambda x: torch.maximum(x, 0),
        lambda x: torch.maximum(x, torch.ones(3, 3)),
        lambda x: F.gelu(x, approximate="sigmoid"),
        lambda x: F.hardtanh(x, 1, -1),
        lambda x: F.celu(x, 0),
    ],
)
def test_bad_arguments_raise_as_in_pytorch(function):
    x = torch.randn(5, 4)
    with pytest.raises((RuntimeError, TypeError, ValueError)) as expected:
        function(x)
    with pytest.raises(expected.type):
        function(lazy(x))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x**0,
        lambda x: x**math.inf,
        lambda x: 2**x,
        lambda x: x.abs() ** x,
        lambda x: x.clamp(min=math.nan),
        lambda x: x.clamp(-x, x * x),
        lambda x: x.max(1).values,
        lambda x: x.max(dim=1).values,
        lambda x: torch.min(x),
        lambda x: torch.exp(x, out=torch.empty(5, 4)),
        lambda x: F.silu(x, inplace=True) + x,
        lambda x: F.elu(x, 1.0, True) + x,
    ],
)
def test_other_calls_are_left_to_pytorch(function):
    x = torch.randn(5, 4)
    torch.testing.assert_close(function(lazy(x)), function(x.clone()), equal_nan=True)
    assert ag.report().fallbacks > 0


@pytest.mark.gpu
@pytest.mark.parametrize("function", [*UNARY.values(), lambda x: 2 / x], ids=[*UNARY, "2 / x"])
def test_autocast_gives_the_type_of_stock(function):
    x = torch.rand(5, 4, device="cuda").half() + 0.5
    with torch.autocast("cuda"):
        assert_close(fused(function, x).cpu(), function(x).cpu(), [x.cpu()])

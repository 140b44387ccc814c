"""Messages beyond element-wise arithmetic: linear maps, views, sums, edge MLPs and attention."""

import math
import weakref

import pytest
import torch
import torch.nn.functional as F
from torch.nn import GELU, LayerNorm, Linear, ReLU, Sequential, SiLU
from torch.utils.checkpoint import checkpoint
from torch_geometric import nn
from torch_geometric.utils import scatter, softmax

import adaptive_gnn as ag
from benchmarks import allocations
from tests.fuzz.programs import ROWS
from tests.support.escapes import Scene
from tests.support.message_layer import Layer
from tests.support.patched import NUM_NODES, assert_same, edge_index, randn


def operators():
    return [row["operator"] for row in ag.report().to_dict()["operators"]]


def operands(device, count, dtype=torch.float64):
    shapes = {"heads": (count, 2), "matrix": (6, 12), "weight": (count, 1), "attr": (count, 6)}
    shapes |= {"vector": (6,)}
    return {name: randn(*shape, device=device, dtype=dtype) for name, shape in shapes.items()}


def written(form, first, second, given, device, count):
    names = {"torch": torch, "F": F, "mask": torch.rand(count, 1, device=device) < 0.7, **given}
    return eval(f"lambda x_i, x_j: {form.format(first, second)}", names)


NOT_SERVED = ("repeat", "relu_")
PAIRS = [("x_j", "x_i"), ("(x_j * x_i.sin())", "(x_j - attr)")]


@pytest.mark.parametrize(("first", "second"), PAIRS)
@pytest.mark.parametrize("form", ROWS)
def test_a_function_of_rows(device, no_bypass, form, first, second):
    edges, x = edge_index(device), randn(NUM_NODES, 6, device=device)
    given = operands(device, edges.shape[1])
    layer = Layer(written(form, first, second, given, device, edges.shape[1]), "mean")
    is_served = not any(word in form for word in NOT_SERVED) and first == "x_j"
    is_served &= ".tanh(), matrix" not in form
    assert_same(lambda: layer(x, edges), x, *given.values(), strict=is_served, tolerance=1e-9)


@pytest.mark.parametrize("form", ROWS)
def test_its_second_derivatives(device, no_bypass, form):
    edges, x = edge_index(device), randn(NUM_NODES, 6, device=device)
    given = operands(device, edges.shape[1])
    layer = Layer(written(form, "(x_j + 2 * x_i).sin()", "x_i", given, device, edges.shape[1]))

    def forces():
        return torch.autograd.grad(layer(x, edges).sin().sum(), x, create_graph=True)

    assert_same(forces, x, *given.values(), strict=False, tolerance=1e-8)


@pytest.mark.parametrize("form", ROWS)
def test_its_type_under_autocast(device, no_bypass, form):
    edges, x = edge_index(device), randn(NUM_NODES, 6, device=device, dtype=torch.float32)
    given, types = operands(device, edges.shape[1], torch.float32), []
    function = written(form, "(x_j - x_i)", "x_i", given, device, edges.shape[1])
    layer = Layer(lambda x_i, x_j: types.append((m := function(x_i, x_j)).dtype) or m.float())

    def run():
        with torch.autocast(device, torch.bfloat16):
            return layer(x, edges)

    assert_same(run, x, *given.values(), strict=False, tolerance=0.1)
    assert len(set(types)) == 1


MLPS = {
    "relu and a norm": lambda: Sequential(
        Linear(17, 8), ReLU(), Linear(8, 8), ReLU(), LayerNorm(8)
    ),
    "smooth": lambda: Sequential(Linear(17, 8), SiLU(), Linear(8, 8), GELU(), Linear(8, 8), SiLU()),
    "in place": lambda: Sequential(Linear(17, 8), ReLU(True), Linear(8, 8), ReLU(True)),
    "one output": lambda: Sequential(Linear(17, 8), SiLU(), Linear(8, 1)),
}


@pytest.mark.parametrize("name", MLPS)
def test_an_edge_mlp_builds_no_concatenation(backend, no_bypass, name):
    edges, x = edge_index(backend), randn(NUM_NODES, 6, device=backend)
    attr, mlp = randn(edges.shape[1], 5, device=backend), MLPS[name]().to(backend).double()
    layer = Layer(lambda x_i, x_j: mlp(torch.cat([x_i, x_j, attr], 1)))

    def forces():
        out = layer(x, edges)
        return out, torch.autograd.grad(out.sin().sum(), x, create_graph=True)

    assert_same(forces, x, attr, mlp, strict=name != "in place", tolerance=1e-8)
    assert any("(v+u)+e" in operator or "(u+v)+e" in operator for operator in operators())


@pytest.mark.parametrize("aggr", ["sum", "max"])
def test_a_linear_map_allocates_no_row_for_each_edge(device, aggr):
    layer = nn.EdgeConv(Sequential(Linear(32, 16), ReLU()), aggr).to(device)
    x = randn(50, 16, device=device, dtype=torch.float32)
    edges = torch.randint(50, (2, 40_000), device=device)
    with ag.patch(strict=True):
        layer(x, edges).sum().backward()
        sizes = allocations.sizes(lambda: layer(x, edges).sum().backward(), torch.device(device))
    assert max(sizes) < 40_000 * 16


@pytest.mark.parametrize("aggr", ["sum", "max"])
@pytest.mark.parametrize("offset", [0, 1e5])
def test_differences_of_points_far_from_the_origin_keep_their_digits(backend, aggr, offset):
    linear = Linear(8, 8, bias=False).to(backend)
    edges, points = edge_index(backend), (torch.randn(NUM_NODES, 8) + offset).to(backend)
    layer, weights = (
        Layer(lambda x_i, x_j: linear(x_j - x_i).tanh(), aggr),
        torch.randn_like(points),
    )

    def results(x):
        linear.to(x.dtype)
        out = layer(x := x.clone().requires_grad_(), edges)
        return out, *torch.autograd.grad(out, (x, linear.weight), weights.to(x.dtype))

    exact, stock = results(points.double()), results(points)
    with ag.patch(strict=True):
        ours = results(points)
    assert any("float32" in operator for operator in operators())
    for right, theirs, own in zip(exact, stock, ours, strict=True):
        assert own.dtype is torch.float32
        assert (own - right).norm() <= 4 * (theirs - right).norm()


@pytest.mark.parametrize("first", ["x_j", "x_j.log()", "(x_j - x_i)"])
def test_a_node_without_edges_keeps_its_nan_to_itself(device, first):
    x, linear = torch.rand(NUM_NODES, 6, device=device) + 1, Linear(6, 6).to(device)
    edges = torch.randint(3, NUM_NODES, (2, 200), device=device)
    x[0], x[1], x[2] = math.nan, math.inf, 0
    layer = Layer(eval(f"lambda x_i, x_j: linear({first})", {"linear": linear}))
    assert_same(lambda: layer(x, edges), x.requires_grad_(), linear, tolerance=1e-4)
    with ag.patch(strict=True):
        layer(x, edges).sum().backward()
    assert linear.weight.grad.isfinite().all()


def every_step(mlp, x_i, x_j, keep):
    joined = keep(torch.cat([keep(x_i), x_j], 1))
    hidden = keep(F.silu(keep(mlp[0](joined))))
    out = keep(mlp[1](hidden))
    left, right = keep(out * x_j).chunk(2, 1)
    return keep(torch.stack([keep(left) * right, right.tanh()], 1)[:, :, :2])


@pytest.mark.parametrize("how", ["watched", "edited", "hooked"])
@pytest.mark.parametrize("step", range(8))
def test_an_intermediate_is_used_after_the_layer(backend, no_bypass, step, how):
    edges, x = edge_index(backend), randn(NUM_NODES, 6, device=backend)
    mlp = Sequential(Linear(12, 6), Linear(6, 6)).to(backend).double()

    def run():
        kept, scene = [], Scene()
        layer = Layer(lambda x_i, x_j: every_step(mlp, x_i, x_j, lambda t: kept.append(t) or t))
        layer.node_dim = 0
        out = layer(x, edges)
        if how == "watched":
            scene.watched.append(kept[step])
        elif how == "hooked":
            kept[step].register_hook(lambda grad: grad * 2)
        else:
            kept[step].data.mul_(1 if step in (1, 2, 3, 4, 5, 6) else 3)  # unless stock saves it
        return scene.results(out, [x, *mlp.parameters()]), kept[step].detach()

    expected = run()
    with ag.patch():
        torch.testing.assert_close(run(), expected)
    assert ag.report().accelerated > 0


def test_a_stored_value_may_be_edited_once_something_has_read_it(device):
    edges, x = edge_index(device), randn(NUM_NODES, 6, device=device)
    linear = Linear(6, 6).to(device).double()

    def message(x_i, x_j):
        hidden = linear(x_i * x_j)
        gate = hidden.sigmoid()
        return hidden.mul_(3) * gate

    assert_same(lambda: Layer(message)(x, edges), x, linear)


def test_a_slice_shares_its_memory_with_what_it_views(device, no_bypass):
    def message(x_i, x_j):
        whole = x_i * x_j
        part = whole[:, 1::2]
        assert (part.stride(), part.is_contiguous()) == ((6, 2), False)
        part.mul_(2)
        return whole

    edges, x = edge_index(device), randn(NUM_NODES, 6, device=device)
    assert_same(lambda: Layer(message)(x, edges), x, strict=False)


def test_nothing_outlives_the_step(device):
    mlp, kept = MLPS["smooth"]().to(device).double(), []
    edges, x = edge_index(device), randn(NUM_NODES, 6, device=device)

    def message(x_i, x_j):
        out = mlp(torch.cat([x_i, x_j, x_j[:, :5]], 1))
        kept.extend(weakref.ref(term.tensor.untyped_storage()) for term in out.pending().terms)
        return out

    with ag.patch(strict=True):
        loss = Layer(message)(x, edges).sum()
        loss.backward()
    assert kept and not any(storage() for storage in kept)


IN_DOUBLES = [
    "((x_j.double() + 1e8) - 1e8).float()",
    "(x_j.double() * 100).exp().log1p().float()",
    "((x_j.double() + 1e8) * x_i - 1e8 * x_i.double()).sum(-1, keepdim=True).float()",
    "torch.where(x_j.double() + 1e8 > x_i.double() + 1e8, x_j, x_i)",
    "F.linear(x_j.double() - x_i.double(), matrix[:, :6])",
]


@pytest.mark.parametrize("form", IN_DOUBLES)
def test_what_is_cast_to_float64_is_computed_in_it(backend, no_bypass, form):
    edges, x = edge_index(backend), torch.randn(NUM_NODES, 6, device=backend)
    layer = Layer(written(form, "", "", operands(backend, 1), backend, 1))
    expected = layer(x, edges)
    tolerance = 1e-12 if expected.dtype is torch.float64 else 1e-4
    with ag.patch():
        torch.testing.assert_close(layer(x, edges), expected, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize(
    "form",
    [
        "torch.cat([x_i, x_j], 1) + buffer",
        "buffer - torch.cat([x_i, x_j], 1)",
        "F.linear(x_j, matrix[:, :6], buffer[:6]) + x_j.cumsum(1)",
    ],
)
def test_what_stock_does_not_save_may_be_edited_before_backward(device, no_bypass, form):
    edges, x, given = edge_index(device), randn(NUM_NODES, 6, device=device), operands(device, 1)

    def run():
        buffer = torch.ones_like(given["matrix"][0])
        function = written(f"({form}).cumsum(1)", "", "", given | {"buffer": buffer}, device, 1)
        out = Layer(function)(x, edges)
        buffer.zero_()
        return out

    assert_same(run, x, given["matrix"], strict=False)


@pytest.mark.parametrize("first", ["x_j", "(x_j * 2)"])
@pytest.mark.parametrize("has_gradient", [True, False])
@pytest.mark.parametrize(
    "form", ["torch.cat([{0}, attr], 1)[:, :6] * 2", "torch.stack([{0}, attr], 1).unbind(1)[0]"]
)
def test_a_part_that_a_view_leaves_out_gets_zeros(device, no_bypass, form, first, has_gradient):
    edges, x = edge_index(device), randn(NUM_NODES, 6, device=device).requires_grad_(has_gradient)
    given = operands(device, edges.shape[1])
    with ag.patch(strict=has_gradient):
        Layer(written(form, first, "", given, device, 1))(x, edges).sum().backward()
    assert torch.equal(given["attr"].grad, torch.zeros_like(given["attr"]))


@pytest.mark.parametrize(
    "form",
    ["x_j.norm(2, -1, True, torch.float64)", "F.cosine_similarity(x_j * 1e20, x_i)[:, None] + x_j"],
)
def test_a_length_with_a_type_or_that_overflows(device, no_bypass, form):
    edges, x = edge_index(device), torch.randn(NUM_NODES, 6, device=device)
    layer = Layer(written(form, "", "", {}, device, 1))
    assert_same(lambda: layer(x, edges), strict=False, tolerance=1e-5)


@pytest.mark.parametrize("name", ["EdgeConv", "FeaStConv", "GeneralConv"])
def test_a_hook_keeps_the_input_of_a_linear_map(device, no_bypass, name):
    options = [Linear(12, 6)] if name == "EdgeConv" else [6, 6]
    layer, kept = getattr(nn, name)(*options).to(device).double(), []
    for module in layer.modules():
        if isinstance(module, Linear | nn.Linear):
            module.register_forward_hook(lambda _, args, out: kept.append(args[0]))
    edges, x = edge_index(device), randn(NUM_NODES, 6, device=device)

    @torch.no_grad()
    def run():
        kept.clear()
        h = x.clone()
        h += layer(h, edges)
        return h, kept[0].detach()

    assert_same(run, strict=False)


def test_the_sum_of_a_concatenation_with_a_constant_part_is_fused(device):
    edges, x = edge_index(device), randn(NUM_NODES, 6, device=device)
    attr = randn(edges.shape[1], 6, device=device).detach()
    layer = Layer(lambda x_i, x_j: torch.cat([x_j, attr], 1).sum(1, keepdim=True) * x_i)
    assert_same(lambda: layer(x, edges), x)


class Attention(nn.MessagePassing):
    def __init__(self, function, aggr="sum"):
        super().__init__(aggr, node_dim=0)
        self.function = function

    def forward(self, q, k, edges, **others):
        return self.propagate(edges, q=q, k=k, others=others)

    def message(self, q_i, k_i, k_j, index, size_i, others):
        names = {"soft": lambda scores: softmax(scores, index, num_nodes=size_i), **others}
        return eval(self.function, {"torch": torch, "F": F, **names}, locals())


ATTENTIONS = {
    "dot": "soft((q_i * k_j).sum(-1) / 2).unsqueeze(-1) * k_j",
    "einsum": "torch.einsum('eh,ehd->ehd', soft(torch.einsum('ehd,ehd->eh', q_i, k_j)), k_j)",
    "edge features": "(k_j + e) * soft((q_i * (k_j + e)).sum(dim=-1)).view(-1, 2, 1)",
    "a bias": "k_j * soft((q_i * k_j).sum(-1, keepdim=True) + b[..., None])",
    "a factor": "(k_j * soft(b * (q_i * k_j).sum(-1))[:, :, None]).view(-1, 8)",
    "concatenated": "soft(F.leaky_relu((torch.cat([k_i, k_j], -1) * a).sum(-1)))[..., None] * k_j",
    "additive": "soft((torch.tanh(q_i + k_j) * a[..., :4]).sum(-1))[..., None] * (k_j - k_i).sin()",
    "dropout": "F.dropout(soft((q_i * k_j).sum(-1)), 0.4).unsqueeze(-1) * k_j",
    "a cutoff": "soft((q_i * k_j).sum(-1)).unsqueeze(-1) * k_j * b[:, :1, None]",
    "one head": "soft((q_i * k_j).flatten(1).sum(1))[:, None] * k_j.flatten(1)",
    "narrow keys": "soft((q_i * k_j)[..., :2].sum(-1))[..., None] * k_j",
    "shared values": "soft((q_i * k_j).sum(-1))[..., None] * (k_j * a[0, 0, :4] + b[:, :1, None])",
}


def attention_inputs(device):
    edges = edge_index(device)
    q, k = randn(NUM_NODES, 2, 4, device=device), randn(NUM_NODES, 2, 4, device=device)
    shapes = {"e": (edges.shape[1], 2, 4), "b": (edges.shape[1], 2), "a": (1, 2, 8)}
    return q, k, edges, {name: randn(*shape, device=device) for name, shape in shapes.items()}


@pytest.mark.parametrize("name", ATTENTIONS)
def test_anyones_attention_reaches_the_fused_kernel(cuda_backend, name):
    q, k, edges, others = attention_inputs(cuda_backend)
    layer = Attention(ATTENTIONS[name])
    assert_same(lambda: layer(q, k, edges, **others), q, k, *others.values(), tolerance=1e-9)
    calls = {row["operator"]: row["calls"] for row in ag.report().to_dict()["operators"]}
    forward = [n for name, n in calls.items() if name.startswith("attention") and ") ->" in name]
    assert sum(forward) == 2 and "max e -> v" not in calls


@pytest.mark.parametrize("use", ["mean", "max", "forces", "checkpoint", "weights", "activation"])
def test_attention_that_is_used_otherwise(cuda_backend, use):
    q, k, edges, others = attention_inputs(cuda_backend)
    kept = []
    others["keep"] = lambda weights: kept.append(weights) or weights
    text = "(keep(F.dropout(soft((q_i * k_j).sum(-1)), 0.2)).unsqueeze(-1) * k_j)"
    layer = Attention(text + ".tanh()" * (use == "activation"), use if "m" in use else "sum")

    def run():
        if use == "checkpoint":
            return checkpoint(layer, q, k, edges, use_reentrant=False, **others)
        out = layer(q, k, edges, **others)
        if use in ("forces", "weights"):
            by = q if use == "forces" else kept[-1]
            return out, by, torch.autograd.grad(out.sin().sum(), by, create_graph=True)
        return out

    assert_same(run, q, k, tolerance=1e-9)


def test_attention_in_plain_code(cuda_backend):
    q, k, edges, _ = attention_inputs(cuda_backend)

    def run():
        src, dst = edges
        weights = softmax((q[dst] * k[src]).sum(-1), dst, num_nodes=NUM_NODES)
        return scatter(weights[..., None] * k[src], dst, dim_size=NUM_NODES)

    assert_same(run, q, k, tolerance=1e-9)
    assert any(name.startswith("attention") for name in operators())


@pytest.mark.parametrize("batch", [(), (3,)])
def test_an_operand_with_an_index_of_its_own(backend, batch):
    edges, x = edge_index(backend), randn(*batch, NUM_NODES, 4, device=backend)
    table, types = randn(5, 4, device=backend), torch.randint(5, edges.shape[1:], device=backend)
    layer = Layer(lambda x_i, x_j: x_j * table[types])
    assert_same(lambda: layer(x, edges), x, table)
    assert "sum (v*u) -> w" in operators() or "sum (u*v) -> w" in operators()


@pytest.mark.gpu
def test_a_value_is_computed_on_the_stream_that_asked_for_it():
    edges, x = edge_index("cuda"), randn(NUM_NODES, 6, device="cuda")
    side, expected = torch.cuda.Stream(), x[edges[0]] * x[edges[1]]
    side.wait_stream(torch.cuda.current_stream())
    with ag.patch(strict=True):
        with torch.cuda.stream(side):
            torch.cuda._sleep(10**8)
            late = x + 0
            product = late[edges[0]] * late[edges[1]]
        torch.cuda.current_stream().wait_stream(side)
        assert product.pending() is None
        torch.testing.assert_close(product + 0, expected)
    assert ag.report().accelerated > 0


@pytest.mark.parametrize(
    "parts",
    ["x_i, x_j - x_i", "x_i - x_j, x_j", "x_i + x_j, x_i - x_j", "x_i[:, :1], x_j - x_i[:, :1]"],
)
def test_rows_that_come_twice_in_a_linear_map(device, parts):
    edges, x = edge_index(device), randn(NUM_NODES, 6, device=device, dtype=torch.float32)
    joined = eval(f"lambda x_i, x_j: torch.cat([{parts}], -1)")
    linear = Linear(joined(x, x).shape[1], 5).to(device)
    layer = Layer(lambda x_i, x_j: linear(joined(x_i, x_j)))
    assert_same(lambda: layer(x, edges), x, *linear.parameters(), tolerance=1e-4)

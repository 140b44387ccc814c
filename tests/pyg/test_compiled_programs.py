"""Graph code that ``torch.compile`` records as stock operations, against stock eager code."""

from contextlib import nullcontext

import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint
from torch_geometric import nn
from torch_geometric.utils import scatter, softmax

import adaptive_gnn as ag
from adaptive_gnn.device import mode
from adaptive_gnn.planning import policy
from benchmarks import models
from tests.support import oracle
from tests.support.compiled import assert_agrees, compile_anew, needs_custom_ops
from tests.support.patched import randn

pytestmark = needs_custom_ops
N, WIDTH = 23, 6


def inputs(device, nodes=N, count=90, dtype=torch.float64):
    """Features of nodes and of edges, edges that miss the last node, and a weight."""
    edges = torch.randint(nodes - 1, (2, count), device=device)
    shapes = ((nodes, WIDTH), (count, WIDTH), (WIDTH, 3 * WIDTH))
    x, e, w = (randn(*shape, device=device, dtype=dtype) for shape in shapes)
    return x, e, edges, w


def calls(counter):
    """Ours, in the last program."""
    targets = [n.target for m in counter.graphs[-1].modules() for n in m.graph.nodes]
    own = [t for t in targets if getattr(t, "__module__", "").startswith("adaptive_gnn.capture")]
    return " ".join(target.__name__.strip("_") for target in own)


def summed(values, index, like):
    return torch.zeros_like(like).index_add_(0, index, values)


def weighted(x, e, edges, w):
    src, dst = edges
    return x.index_add(0, dst, x[src] * e[:, :1])


def edge_mlp(x, e, edges, w):
    src, dst = edges
    hidden = F.linear(torch.cat([x[src], x[dst], e], -1), w, w[:, 0]).relu_()
    return summed(hidden @ w[:, :WIDTH], dst, x)


def gated(x, e, edges, w):
    z = torch.cat([x.index_select(0, edges[1]), e, x.index_select(0, edges[0])], dim=1)
    return scatter(
        F.linear(z, w).sigmoid() * F.linear(z, w * w).tanh(), edges[1], 0, len(x), "mean"
    )


def few_columns(x, e, edges, w):
    return F.linear(torch.cat([x[edges[0]], e[:, :1], x[edges[1]]], 1), w[:, :13])


def difference(x, e, edges, w):
    x_i, x_j = x[edges[1]], x[edges[0]]
    return F.linear(torch.cat([x_i, x_j - x_i, e], -1), w)


def expanded(reduce):
    def run(x, e, edges, w):
        index, out = edges[1].unsqueeze(1).repeat(1, WIDTH), x.new_zeros(x.shape)
        out.scatter_reduce_(0, index, x[edges[0]].relu(), reduce, include_self=False)
        return out

    return run


def relations(x, e, edges, w):
    table, batch = torch.cat([x, x]).cos(), torch.stack([x, x * x])
    return scatter(batch[:, edges[0]] * F.embedding(edges[1], table), edges[1], -2, len(x))


def towers(x, e, edges, w):
    x, e = x.view(-1, 2, 3), e.view(-1, 2, 3)
    z = torch.cat([x[edges[0]], x[edges[1]], e], -1)
    return F.linear(z[:, 0], w[:, :9]) * F.linear(z[:, 1], w[:, 9:])


def transposed_later(x, e, edges, w):
    square = w[:, :WIDTH] * 1
    out = summed(x[edges[0]][:, None] + square, edges[1], x[:, None].expand(-1, WIDTH, -1))
    return out + square.t_()


def edited_table(x, e, edges, w):
    x, e = x * 1, e * 1
    z = torch.cat([x[edges[0]], x[edges[1]], e], 1)
    x.mul_(2), e.zero_()
    return F.linear(z, w)


def edited_join(x, e, edges, w):
    z = torch.cat([x[edges[0]], x[edges[1]], e], 1)
    z[:, 0].zero_()
    return F.linear(z, w)


def edited_rows(x, e, edges, w):
    rows = x[edges[0]]
    rows[:, :2].mul_(3)
    return summed(rows * e, edges[1], x) + (rows * x[edges[1]]).sum(-1).mean()


def edited_index(x, e, edges, w):
    edges = edges.clone()
    rows = x.detach()[edges[0]]
    edges.copy_(edges.flip(1))
    return summed(rows * e, edges[1], x)


def index_in_a_list(x, e, edges, w):
    edges = edges.clone()
    rows = x.detach()[edges[0]]
    torch._foreach_copy_([edges], [edges.flip(1)])
    return scatter(rows * e, edges[1], 0, len(x))


def read_around(edit):
    def run(x, e, edges, w):
        shift = w[0, :WIDTH].detach().clone()
        rows = x[edges[0]] + shift
        edit(shift, x.detach())
        return summed(rows + shift, edges[1], x)

    return run


def detached_later(x, e, edges, w):
    e = e * 1
    rows = x[edges[0]] + e
    e.detach_()
    return summed(rows + e, edges[1], x)


def without_gradient(x, e, edges, w):
    with torch.no_grad():
        rows = x[edges[0]]
    return summed(F.linear(rows, w[:, :WIDTH]) * x[edges[1]], edges[1], x)


def onto_values(x, e, edges, w):
    index = edges[1].view(-1, 1).expand_as(e)
    return x.scatter_reduce(0, index, x[edges[0]], "amax", include_self=False)


def attention(x, e, edges, w, dropout=0.0):
    src, dst = edges
    key, value = x[src].view(-1, 2, 3) + e.view(-1, 2, 3), x.tanh().view(-1, 2, 3)[src]
    score = 0.5 * (key * x[dst].view(-1, 2, 3)).sum(-1) / 3
    alpha = F.dropout(softmax(score, dst, num_nodes=len(x)), dropout)
    return scatter((alpha.unsqueeze(-1) * value).view(-1, WIDTH), dst, 0, x.shape[0])


def additive_attention(x, e, edges, w):
    src, dst = edges
    score = F.leaky_relu(x[:, :2][src] + x[:, 2:4][dst] + e[:, :2] * w[0, :2], 0.2)
    alpha = softmax(score, dst, num_nodes=x.shape[0])
    return scatter(torch.einsum("eh,ehd->ehd", alpha, x.view(-1, 2, 3)[src]), dst, 0, x.shape[0])


def one_head(x, e, edges, w, by=1):
    alpha = softmax(e @ w[:, 0], edges[by], num_nodes=x.shape[0])
    return summed((x[edges[0]] + e) * alpha[:, None], edges[1], x)


def shown_weights(x, e, edges, w):
    alpha = softmax(e[:, :1], edges[1], num_nodes=x.shape[0])
    return summed(x[edges[0]] * alpha, edges[1], x) * alpha.square().sum()


def vectors(x, e, edges, w):
    outer = e[:, None, :] * e[:, :3, None].cos()
    v = torch.stack([x, x * x, -x], 1)
    return summed(outer + e[:, None, :].sin() * v[edges[0]], edges[1], v)


SOFTMAX = "aggregate aggregate gather "
PROGRAMS = {
    "attention": (attention, "attend"),
    "additive attention": (additive_attention, "attend"),
    "one head": (one_head, "attend"),
    "softmax by source": (lambda *given: one_head(*given, by=0), SOFTMAX + "aggregate"),
    "shown weights": (shown_weights, SOFTMAX + "aggregate"),
    "vectors": (vectors, "aggregate"),
    "weighted": (weighted, "aggregate"),
    "edge mlp": (edge_mlp, "on_nodes gather on_nodes gather on_edges aggregate"),
    "gated": (gated, "on_nodes on_nodes on_edges " * 2 + "aggregate"),
    "few columns": (few_columns, "on_nodes gather on_nodes gather on_edges"),
    "bare": (lambda x, e, i, w: summed(x[i[0]] @ w[:, :WIDTH], i[1], x), "on_nodes aggregate"),
    "decoder": (lambda x, e, i, w: (x[i[0]] * x[i[1]]).sum(-1), "dot"),
    "scatter_add": (
        lambda x, e, i, w: x.scatter_add(0, i[1][:, None].expand(-1, WIDTH), x[i[0]] - e),
        "aggregate",
    ),
    "maximum": (expanded("amax"), "aggregate"),
    "mean": (expanded("mean"), "aggregate"),
    "towers": (towers, "on_nodes gather on_nodes gather on_edges " * 2),
    "transposed later": (transposed_later, ""),
    "relations": (relations, "aggregate"),
    "edited table": (edited_table, "on_nodes gather on_nodes gather on_edges"),
    "edited join": (edited_join, "gather gather"),
    "edited rows": (edited_rows, "gather aggregate gather"),
    "edited index": (edited_index, ""),
    "index in a list": (index_in_a_list, ""),
    "operand in a list": (read_around(lambda t, x: torch._foreach_mul_([t], 3.0)), "aggregate"),
    "running mean": (
        read_around(lambda t, x: F.batch_norm(x, t, torch.ones_like(t), training=True)),
        "aggregate",
    ),
    "detached later": (detached_later, "aggregate"),
    "without gradient": (without_gradient, "aggregate"),
    "onto values": (onto_values, "gather"),
    "checkpoint": (lambda *given: checkpoint(weighted, *given, use_reentrant=False), "aggregate"),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_programs(device, name):
    function, expected = PROGRAMS[name]
    compiled, counter = compile_anew(function)
    assert_agrees(compiled, function, *inputs(device), accelerated=bool(expected))
    assert calls(counter) == expected.strip()


@pytest.mark.parametrize(
    ("name", "compiler"),
    [
        ("edge mlp", "inductor"),
        ("gated", "aot_eager"),
        ("additive attention", "aot_eager"),
        ("vectors", "aot_eager"),
    ],
)
def test_one_program_serves_every_graph(device, name, compiler):
    function = PROGRAMS[name][0]
    compiled, _ = compile_anew(function, compiler, dynamic=True)
    for step, sizes in enumerate([(N, 90), (41, 201), (50, 7)]):
        with torch._dynamo.config.patch(error_on_recompile=step > 0):
            assert_agrees(compiled, function, *inputs(device, *sizes))


@pytest.mark.parametrize("compiler", ["eager", "aot_eager"])
def test_the_compiler_gets_the_gradients_per_edge(device, compiler):
    assert_agrees(compile_anew(vectors, compiler)[0], vectors, *inputs(device))
    names = [row["operator"] for row in ag.report().to_dict()["operators"]]
    assert "sum ((e*e)+(e*u)) -> v" in names
    stored = [name for name in names if name.endswith("-> e") and "(v*e)" not in name]
    assert bool(stored) == (compiler == "eager")


def test_separate_ends_may_be_negative_or_refilled(backend):
    def run(x, table, src, dst, kinds):
        return summed(x[src] * table[kinds], dst, x)

    (x, _, edges, w), compiled = inputs(backend), compile_anew(run)[0]
    given = (x, w[:3, :WIDTH].detach(), edges[0].clone(), edges[1].int(), edges[0] % 3)
    given[1].requires_grad_()
    assert_agrees(compiled, run, *given)
    assert any("w" in row["operator"] for row in ag.report().to_dict()["operators"])
    with ag.patch(strict=True):
        for index, value in ((given[4], 2), (given[2], -2), (given[3], 5)):
            index.data[:9] = value
            expected = x.new_zeros(x.shape).index_put(
                (given[3],), x[given[2]] * given[1][given[4]], True
            )
            oracle.assert_close(compiled(*given), expected)
        given[3][0] = N
        with pytest.raises(IndexError, match=f"the id {N},"):
            compiled(*given)


def test_under_capture_the_ids_are_read_afresh(device, monkeypatch):
    monkeypatch.setattr(mode, "of", lambda _: mode.Mode.CAPTURED)
    for function in (edge_mlp, relations):
        compiled = compile_anew(function)[0]
        with policy.every_size():
            assert_agrees(compiled, function, *inputs(device), strict=False, accelerated=False)
        assert ag.report().fallbacks


def test_a_node_without_edges_keeps_its_nan(device):
    x, e, edges, w = inputs(device)
    x.data[-1] = torch.nan
    assert_agrees(compile_anew(few_columns)[0], few_columns, x, e, edges, w)
    with ag.patch(strict=True):
        out = compile_anew(few_columns)[0](x, e, edges, w)
    assert torch.autograd.grad(out.sum(), w)[0].isfinite().all()


def test_a_difference_keeps_its_digits(device):
    def run(x, w, edges):
        return F.linear(x[edges[0]] - x[edges[1]], w)

    x, _, edges, w = inputs(device, dtype=torch.float32)
    x, w = (1000 + x / 100).detach(), w[:, :WIDTH].detach().requires_grad_()
    compiled, counter = compile_anew(run)
    with ag.patch(strict=True):
        out = compiled(x, w, edges)
    exact = run(x.double(), w.double(), edges)
    for a, b in zip(*[(y, *torch.autograd.grad(y.sum(), w)) for y in (out, exact)], strict=True):
        torch.testing.assert_close(a.double(), b.double(), rtol=1e-5, atol=1e-6)
    assert calls(counter) == "on_nodes on_nodes per_edge" or not policy.has_fast_doubles(x)
    given = inputs(device, dtype=torch.float32)
    assert_agrees(compile_anew(difference)[0], difference, *given, tolerance=1e-4)


@pytest.mark.parametrize("function", [gated, few_columns, difference, attention])
def test_autocast_gives_the_types_of_stock(device, function):
    def run(*given):
        with torch.autocast(torch.device(device).type, torch.bfloat16):
            return function(*given)

    x, e, edges, w = inputs(device, dtype=torch.float32)
    w.data /= 8
    assert_agrees(compile_anew(run)[0], run, x, e, edges, w, tolerance=0.1)


@pytest.mark.parametrize("name", ["attention", "additive attention", "one head", "relations"])
def test_gpu_kernels(cuda_backend, name):
    function = PROGRAMS[name][0]
    assert_agrees(compile_anew(function)[0], function, *inputs(cuda_backend))


def test_attention_drops_weights(device):
    x, e, edges, w = inputs(device, 2000, 9000)
    compiled, counter = compile_anew(attention)
    with ag.patch(strict=True), torch.no_grad():
        out = compiled(x.fill_(1), e, edges, w, 0.25)
    expected = attention(x, e, edges, w)
    assert calls(counter) == "attend" and not torch.allclose(out, expected)
    assert abs(out.mean() / expected.mean() - 1) < 0.03


def test_the_disk_caches_keep_patched_and_stock_programs_apart(device):
    given = inputs(device)
    for is_patched in (False, True, False):
        torch.compiler.reset()
        ag.reset_report()
        with ag.patch(strict=True) if is_patched else nullcontext(), torch.no_grad():
            out = torch.compile(weighted, fullgraph=True)(*given)
        assert bool(ag.report().accelerated) == is_patched
        oracle.assert_close(out, weighted(*given))


def test_narrow_rows_and_computed_indices_stay_with_the_compiler(device, monkeypatch):
    def run(x, edges):
        def spread(x, edges):
            return summed(x[edges[0]], edges[1], x)

        return spread(x, edges), spread(x[:, :4], edges), spread(x, edges.flip(0))

    for name in ("COMPILED_CPU_EDGES", "COMPILED_WIDE_EDGES"):
        monkeypatch.setattr(policy, name, 50)
    compiled, counter = compile_anew(run)
    assert_agrees(compiled, run, randn(N, 256, device=device), inputs(device)[2], strict=False)
    assert calls(counter) == "aggregate"


def test_stock_code_compiled_after_unpatching_keeps_its_gradients(device):
    def run(x, edges):
        return summed(x.index_select(0, edges[0]) * x[edges[1]], edges[1], x)

    x, _, edges, _ = inputs(device)
    for name in ("index_select", "index_add_"):  # as in a process that has compiled nothing yet
        getattr(torch.ops.aten, name).default._dispatch_cache.clear()
    assert_agrees(compile_anew(run)[0], run, x, edges)
    grads = [torch.autograd.grad(f(x, edges).sum(), x)[0] for f in (compile_anew(run)[0], run)]
    oracle.assert_close(*grads)


def test_unpatching_compiles_the_stock_program(device):
    given, (compiled, counter) = inputs(device), compile_anew(weighted, "eager")
    assert_agrees(compiled, weighted, *given)
    assert_agrees(compiled, weighted, *given, strict=False, accelerated=False)
    compiled(*given)
    assert counter.frame_count == 3 and not calls(counter)


@pytest.mark.parametrize("strict", [True, False])
def test_export_records_the_stock_program(strict):
    class Model(torch.nn.Module):
        def forward(self, *given):
            return edge_mlp(*given)

    with ag.patch(strict=True):
        assert (
            "adaptive_gnn"
            not in torch.export.export(Model(), inputs("cpu"), strict=strict).graph_module.code
        )


@pytest.mark.parametrize("name", ["text-transformer", "experts"])
def test_other_code_is_compiled_as_without_the_patch(name):
    def program():
        compiled, counter = compile_anew(module, "eager")
        compiled(*given)
        return counter.graphs[-1].code

    module, given, _ = models.build(name, 0.01, width=8)
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        expected = program()
        with ag.patch(strict=True):
            assert program() == expected


@pytest.mark.parametrize(
    "make", [lambda: nn.CGConv(WIDTH, WIDTH), lambda: nn.GINEConv(torch.nn.Identity())]
)
def test_eager_and_compiled_layers_run_the_same_operators(device, make):
    layer, (x, e, edges, _), operators = make().to(device).double(), inputs(device), []
    for run in (layer, compile_anew(layer)[0]):
        ag.reset_report()
        with ag.patch(strict=True):
            run(x, edges, e).sum().backward()
        names = {row["operator"] for row in ag.report().to_dict()["operators"]}
        operators.append({name for name in names if not name.endswith("-> e")})
    assert operators[0] == operators[1] != set()

"""``to_hetero``, ``HeteroConv`` and ``HGTConv`` run the edge types of a layer together."""

import copy
import io
import pickle
from collections import Counter
from functools import partial

import pytest
import torch
from torch.utils.checkpoint import checkpoint
from torch_geometric import nn

import adaptive_gnn as ag
from adaptive_gnn.graph import joined
from adaptive_gnn.planning import policy
from tests.support.typed import (
    assert_as_stock,
    assert_equal,
    gradients,
    grouped_calls,
    loss_of,
    step,
)

NODES = {"a": 7, "b": 9, "c": 4, "d": 5}
TYPES = [
    *(("a", "r", "b"), ("b", "r", "a"), ("c", "r", "b"), ("a", "s", "b")),
    *(("b", "s", "b"), ("a", "r", "a"), ("d", "r", "c"), ("c", "r", "d")),
]
"""Nothing of ``a`` or ``b`` reaches ``c`` or ``d``."""
METADATA = (list(NODES), TYPES)

LAYERS = {
    "sage": partial(nn.SAGEConv, (-1, -1)),
    "sage sum": partial(nn.SAGEConv, (-1, -1), aggr="sum", bias=False),
    "sage without root": partial(nn.SAGEConv, (-1, -1), root_weight=False),
    "sage normalised": partial(nn.SAGEConv, (-1, -1), normalize=True),
    "graph": partial(nn.GraphConv, (-1, -1)),
    "gat": partial(nn.GATConv, (-1, -1), heads=2, add_self_loops=False),
    "gat mean": partial(nn.GATConv, -1, heads=2, concat=False, add_self_loops=False),
}


class Net(torch.nn.Module):
    def __init__(self, make):
        super().__init__()
        self.first, self.second = make(4), make(4)

    def forward(self, x, edge_index):
        return self.second(self.first(x, edge_index).tanh_(), edge_index=edge_index)


class Stack(torch.nn.ModuleList):
    def forward(self, xs, *args, **kwargs):
        for layer in self:
            xs = {name: x.tanh() for name, x in layer(xs, *args, **kwargs).items()}
        return xs


def generated(make=LAYERS["sage"], aggr="sum"):
    return nn.to_hetero(Net(make), METADATA, aggr)


def hetero_conv(make=LAYERS["sage"], aggr="sum"):
    return Stack(nn.HeteroConv({each: make(4) for each in TYPES}, aggr) for _ in range(2))


def hgt():
    model = Stack(nn.HGTConv(-1, 4, METADATA, heads=2) for _ in range(2))
    for layer in model:
        for weight in (*layer.p_rel.values(), *layer.skip.values()):
            torch.nn.init.normal_(weight)
    return model


MODELS = {
    "to_hetero": generated,
    "HeteroConv": hetero_conv,
    "gat": partial(generated, LAYERS["gat"]),
    "hgt": hgt,
}
every_model = pytest.mark.parametrize("name", MODELS)


def inputs(device="cpu", nodes=NODES, widths=(4, 4, 4, 4), dtype=torch.float64, types=TYPES):
    xs = {
        name: torch.randn(count, width, dtype=dtype).to(device).requires_grad_()
        for (name, count), width in zip(nodes.items(), widths, strict=True)
    }
    edges = {}
    for number, (src, name, dst) in enumerate(types):
        count = 0 if number == 3 or not nodes[src] * nodes[dst] else 6 + number
        ends = [torch.randint(nodes[end] or 1, (count,)) for end in (src, dst)]
        edges[src, name, dst] = torch.stack(ends).to(device)
    return xs, edges


def ready(name, device="cpu", dtype=torch.float64):
    """With its weights drawn."""
    model = MODELS[name]().to(dtype)
    model(*inputs(dtype=dtype))
    return model.to(device), *inputs(device, dtype=dtype)


def check(model, xs, *args, grouped=2, used=None, kernels=False, **kwargs):
    def run(model):
        return step(model.to(xs["b"].device, torch.float64), xs, *args, used=used, **kwargs)

    return assert_as_stock(run, model, grouped=grouped, kernels=kernels)


@pytest.mark.parametrize("layer", LAYERS)
def test_layers(device, layer):
    check(generated(LAYERS[layer]), *inputs(device))


@pytest.mark.parametrize("name", ["to_hetero", "gat", "hgt"])
def test_on_our_kernels(backend, name):
    check(MODELS[name](), *inputs(backend), kernels=True)
    assert ag.report().accelerated > grouped_calls()


@pytest.mark.parametrize("aggr", ["mean", "max", "mul"])
def test_to_hetero_aggregations(aggr):
    check(generated(aggr=aggr), *inputs())


@pytest.mark.parametrize("aggr", ["mean", "min", "cat"])
def test_hetero_conv_aggregations(aggr):
    check(hetero_conv(aggr=aggr)[0], *inputs(), grouped=1)


@every_model
def test_widths_that_differ_by_type(device, name):
    check(MODELS[name](), *inputs(device, widths=(3, 5, 3, 4)))


@every_model
def test_a_node_type_without_nodes(device, name):
    check(ready(name)[0], *inputs(device, NODES | {"c": 0}))


@pytest.mark.parametrize("name", ["to_hetero", "gat"])
def test_no_edges_at_all(device, name):
    xs, edges = inputs(device)
    check(MODELS[name](), xs, {key: index[:, :0] for key, index in edges.items()})


@every_model
def test_what_does_not_reach_the_loss_gets_no_gradient(name):
    results = check(MODELS[name](), *inputs(), used=["c"])
    assert any(result is None for result in results)


def test_autograd_does_not_visit_what_does_not_reach_the_loss():
    (model, xs, edges), seen = ready("to_hetero"), []
    for leaf in (xs["a"], model.second.a__r__b.lin_l.weight):
        leaf.register_hook(seen.append)
    ag.patch()
    loss_of(model(xs, edges), ["c"]).backward()
    assert grouped_calls() == 2 and not seen


@pytest.mark.parametrize("name", ["HeteroConv", "hgt"])
def test_absent_edge_types(name):
    results = check(MODELS[name](), *inputs(types=TYPES[1:2] + TYPES[2:5] + TYPES[6:]))
    assert any(result is None for result in results)


@pytest.mark.parametrize("is_learnt", [False, True])
def test_edge_weights(device, is_learnt):
    xs, edges = inputs(device)
    weights = {
        key: torch.randn(index.shape[1]).to(xs["a"]).requires_grad_(is_learnt)
        for key, index in list(edges.items())[1:]
    }
    model = hetero_conv(partial(nn.GraphConv, 4, aggr="mean"))
    check(model, xs, edges, edge_weight_dict=weights, grouped=0 if is_learnt else 2)


def test_frozen_weights_and_features():
    model, xs, edges = ready("to_hetero")
    model.first.requires_grad_(False)
    model.second.c__r__b.lin_r.requires_grad_(False)
    check(model, {name: x.detach() for name, x in xs.items()}, edges)


def test_weights_may_be_edited_where_stock_has_not_saved_them():
    def run(model):
        loss = loss_of(model({name: x.detach() for name, x in xs.items()}, edges))
        with torch.no_grad():
            model.first.c__r__b.lin_l.weight.mul_(2)
        return gradients(loss, model, {})

    model, xs, edges = ready("to_hetero")
    assert_as_stock(run, model, grouped=2)


def test_types_that_share_a_layer():
    layer = nn.SAGEConv(4, 4)
    check(nn.HeteroConv(dict.fromkeys(TYPES, layer)), *inputs(), grouped=1)


@every_model
def test_gradients_have_memory_of_their_own(name):
    def train(model):
        optimiser = torch.optim.AdamW(model.parameters(), 0.1)
        for used in (["c"], ["a"], ["b"]):
            optimiser.zero_grad()
            for _ in range(2):
                loss_of(model(xs, edges), used).backward()
                torch.nn.utils.clip_grad_norm_(model.parameters(), 0.5)
            optimiser.step()
        return list(model.parameters())

    model, xs, edges = ready(name)
    assert_as_stock(train, model, grouped=12, tolerance=1e-7)


@every_model
def test_second_derivatives(device, name):
    def run(model):
        first = gradients(loss_of(model(xs, edges), ["a"]), model, xs, create_graph=True)
        return gradients(sum(g.square().sum() for g in first if g is not None), model, xs)

    model, xs, edges = ready(name, device)
    xs["c"].requires_grad_(False)
    assert_as_stock(run, model, grouped=2)


def test_batched_gradients():
    def run(model):
        out = model(xs, edges)["b"]
        batch = torch.randn(3, *out.shape, dtype=out.dtype)
        return gradients(out, model, xs, grad_outputs=batch, is_grads_batched=True)

    model, xs, edges = ready("to_hetero")
    assert_as_stock(run, model, grouped=2)


@pytest.mark.parametrize("name", ["to_hetero", "HeteroConv", "hgt"])
def test_autocast(device, name):
    def run(model):
        with torch.autocast(device, torch.bfloat16):
            outs = model(xs, edges)
        grads = gradients(loss_of(outs), model, xs)
        return [*outs.values(), torch.cat([grad.flatten() for grad in grads])]

    model, xs, edges = ready(name, device, torch.float32)
    xs["c"] = xs["c"].bfloat16()
    assert_as_stock(run, model, grouped=2, tolerance=0.05)


def test_sums_in_half_precision_do_not_stall(device):
    layer = nn.HeteroConv(
        {each: nn.SAGEConv(1, 1, "sum", False, False, bias=False) for each in TYPES}
    )
    for weight in layer.parameters():
        torch.nn.init.ones_(weight)
    xs = {name: torch.ones(1, 1, dtype=torch.bfloat16, device=device) for name in NODES}
    edges = dict.fromkeys(TYPES, torch.zeros(2, 1024, dtype=torch.long, device=device))
    ag.patch()
    assert layer.to(xs["a"])(xs, edges)["b"].item() == 4 * 1024
    assert grouped_calls() == 1


@every_model
@pytest.mark.parametrize("use_reentrant", [False, True])
def test_checkpoints(name, use_reentrant):
    def run(model):
        inner = lambda *rows: model(dict(zip(xs, rows, strict=True)), edges)["b"]  # noqa: E731
        checkpoint(inner, *xs.values(), use_reentrant=use_reentrant).square().sum().backward()
        return [weight.grad for weight in model.parameters()]

    model, xs, edges = ready(name)
    twin = copy.deepcopy(model)
    expected = run(twin)
    ag.patch()
    assert_equal(run(model), expected)
    assert grouped_calls() >= 3


@every_model
def test_training_after_inference_mode(name):
    def run(model):
        with torch.inference_mode():
            outs = model(xs, edges)
        return [*outs.values(), *step(model, xs, edges)]

    model, xs, edges = ready(name)
    assert_as_stock(run, model, grouped=4)


@every_model
def test_an_unseen_edit_of_the_ids(device, name):
    def run(model):
        own = {key: index.clone() for key, index in edges.items()}
        before = step(model, xs, own)
        own[TYPES[2]].data[1] = 0
        return before + step(model, xs, own)

    model, xs, edges = ready(name, device)
    assert_as_stock(run, model, grouped=4)


def test_the_joined_edges_go_with_the_batch():
    model, xs, edges = ready("to_hetero")
    ag.patch()
    model(xs, edges)
    assert len(joined._latest.entries) == 1
    del edges
    assert len(joined._latest.entries) == 0


@every_model
@pytest.mark.parametrize(("row", "bad"), [(0, 4), (1, 9), (0, -1), (1, 2**40)])
def test_an_id_that_is_no_node_of_its_type(device, name, row, bad):
    model, xs, edges = ready(name, device)
    ag.patch()
    expected = step(model, xs, edges)
    wrong = edges | {TYPES[2]: edges[TYPES[2]].clone()}
    wrong[TYPES[2]][row, 1] = bad
    with pytest.raises((IndexError, RuntimeError), match=r"out of bounds|out of range|indices"):
        model(xs, wrong)
    assert_equal(step(model, xs, edges), expected)


HOOKS = {
    "layer": lambda layer, hook: layer.register_forward_hook(hook),
    "linear": lambda layer, hook: layer.lin_r.register_forward_hook(hook),
    "aggregation": lambda layer, hook: layer.aggr_module.register_forward_hook(hook),
    "message": lambda layer, hook: layer.register_message_forward_hook(hook),
}


@pytest.mark.parametrize("place", HOOKS)
def test_a_hook_on_one_type_leaves_its_layer_to_stock(place):
    def run(model):
        HOOKS[place](model.first.b__s__b, lambda module, args, out: 2 * out)
        return step(model.double(), xs, edges)

    xs, edges = inputs()
    assert_as_stock(run, generated(), grouped=1)


def test_a_hook_on_the_model():
    def run(model):
        model.register_forward_hook(lambda module, args, outs: {"b": 2 * outs["b"]})
        return step(model.double(), xs, edges)

    xs, edges = inputs()
    assert_as_stock(run, generated(), grouped=0)


@pytest.mark.parametrize("child", ["kqv_lin", "k_rel"])
def test_a_hook_in_hgt(child):
    def run(model):
        seen = []
        getattr(model[0], child).register_forward_hook(lambda *_: seen.append(1))
        return [*step(model.double(), xs, edges), seen]

    xs, edges = inputs()
    assert_as_stock(run, hgt(), grouped=1)


class Doubled(nn.SAGEConv):
    def message(self, x_j):
        return 2 * x_j


UNSERVED = {
    "subclass": partial(Doubled, 4),
    "max": partial(nn.SAGEConv, 4, aggr="max"),
    "projected": partial(nn.SAGEConv, 4, project=True),
    "dropout": partial(nn.GATConv, 4, dropout=0.5, add_self_loops=False),
    "residual": partial(nn.GATConv, 4, residual=True, add_self_loops=False),
}


@pytest.mark.parametrize("name", UNSERVED)
def test_other_layers_run_type_by_type(name):
    check(generated(UNSERVED[name], "mean"), *inputs(), grouped=0)


def test_a_mixture_runs_type_by_type():
    makes = [*[LAYERS["sage"]] * 7, LAYERS["gat mean"]]
    convs = {each: make(4) for each, make in zip(TYPES, makes, strict=True)}
    check(nn.HeteroConv(convs), *inputs(), grouped=0)


def test_large_types_run_one_by_one(monkeypatch):
    monkeypatch.setattr(policy, "GROUPED_CPU_WORK", 16)
    check(generated(), *inputs(), grouped=0)


@pytest.mark.parametrize("layer", ["sage", "gat"])
def test_many_edges_run_type_by_type_however_narrow(layer):
    xs, _ = inputs(widths=(1, 1, 1, 1))
    edges = {each: torch.randint(4, (2, 2**14)) for each in TYPES}
    check(hetero_conv(LAYERS[layer])[0], xs, edges, grouped=0)


def test_a_generated_model_is_left_as_it_is():
    model, xs, edges = ready("to_hetero")
    before, expected = (model.code, set(vars(model)), list(model.state_dict())), model(xs, edges)
    with ag.patch():
        model(xs, edges)
        saved = io.BytesIO()
        torch.save(model, saved)
        for twin in (pickle.loads(pickle.dumps(model)), copy.deepcopy(model)):
            assert_equal(twin(xs, edges).values(), expected.values())
    assert grouped_calls() == 6 and b"adaptive_gnn" not in saved.getvalue()
    assert before == (model.code, set(vars(model)), list(model.state_dict()))
    assert "_call_impl" not in vars(torch.fx.GraphModule)
    assert all(map(torch.equal, model(xs, edges).values(), expected.values()))
    assert grouped_calls() == 6


def test_edits_of_a_generated_model_are_followed():
    def run(model):
        results = step(model, xs, edges)
        model.second["a__r__b"] = nn.GraphConv(4, 4, "mean").double()
        results += step(model, xs, edges)
        next(node for node in model.graph.nodes if node.target is torch.add).target = torch.sub
        results += step(model, xs, edges)
        model.recompile()
        return results + step(model, xs, edges)

    model, xs, edges = ready("to_hetero")
    assert_as_stock(run, model, grouped=8)


def test_a_generated_model_compiles_whole():
    model = nn.to_hetero(Net(partial(nn.SAGEConv, 4)), (["a", "b"], TYPES[:2])).double()
    xs, edges = inputs(nodes={"a": 3, "b": 4}, widths=(4, 4), types=TYPES[:2])
    expected = step(model, xs, edges)
    ag.patch()
    assert_equal(step(torch.compile(model, backend="eager", fullgraph=True), xs, edges), expected)


def _calls(name, count):
    """The ATen calls of a step on two node types, but for those that only make a view."""
    types = [("ab"[i % 2], f"r{i}", "ba"[i % 2]) for i in range(count)]
    nodes = {"a": 5, "b": 6}
    xs, edges = inputs(nodes=nodes, widths=(4, 4), types=types, dtype=torch.float32)
    if name == "hgt":
        model = nn.HGTConv(4, 4, (list(nodes), types), heads=2)
    else:
        model = nn.to_hetero(Net(partial(nn.SAGEConv, 4)), (list(nodes), types))
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        model(xs, edges)["a"].sum().backward()
    return Counter(
        event.name
        for event in profile.events()
        if event.name.startswith("aten::")
        and not (event.cpu_parent and event.cpu_parent.name.startswith("aten::"))
        and event.name not in ("aten::detach", "aten::narrow")
    )


@pytest.mark.parametrize("name", ["sage", "hgt"])
def test_the_calls_hardly_grow_with_the_types(name):
    ag.patch()
    _calls(name, 8)
    few, many = _calls(name, 8), _calls(name, 32)
    assert set(many - few) <= {"aten::_foreach_add"} and (many - few).total() <= 4
    assert many["aten::equal"] == (1 if name == "hgt" else 2)

"""Calls are put down to the user's modules and lines, cheaply, and estimates are marked."""

import gc
import json
import pickle
import random
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch_geometric.nn as gnn
from torch import nn
from torch.utils.checkpoint import checkpoint

import adaptive_gnn as ag
from adaptive_gnn import reporting
from adaptive_gnn.reporting import counts, places
from tests.support.compiled import compile_anew, needs_custom_ops
from tests.support.counting import ROW, Counter, Stack, by_module, line_of, modules


class Sorting(gnn.MessagePassing):
    def forward(self, x, edges):
        return self.propagate(edges, x=x)

    def message(self, x_j):
        return x_j.sort(dim=1).values


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.convs = nn.ModuleList([gnn.GCNConv(4, 4), gnn.SAGEConv(4, 4)])

    def forward(self, x, edges):
        for conv in self.convs:
            x = conv(x, edges)
        return x


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = Encoder()

    def forward(self, x, edges):
        return self.encoder(x, edges)


@pytest.fixture
def graph():
    return torch.randn(30, 4, requires_grad=True), torch.randint(30, (2, 200))


@pytest.fixture
def looks(monkeypatch):
    made, of = [], places.of
    monkeypatch.setattr(places, "of", lambda frame: made.append(1) or of(frame))
    return made


def test_layers_have_their_path_and_line_and_backward_is_apart(graph):
    with ag.patch(strict=True):
        Net()(*graph).sum().backward()
    first, second, backward = modules()
    line = line_of(Encoder.forward, "conv(x, edges)")
    for row, path, kind in ((first, "0", "GCNConv"), (second, "1", "SAGEConv")):
        assert (row["model"], row["module"], row["class"]) == ("Net", f"encoder.convs.{path}", kind)
        assert (row["file"], row["line"], row["backward"]) == (__file__, line, False)
    assert backward["backward"] and not backward["class"]
    assert all(row["exact"] and row["accelerated"] for row in modules())
    assert sum(row["accelerated"] for row in modules()) == ag.report().accelerated


def test_a_fallback_has_the_line_that_caused_it_and_advice(graph, monkeypatch):
    monkeypatch.setattr("adaptive_gnn.planning.policy._ignores_size", True)
    with ag.patch():
        Sorting()(*graph)
    (row,) = [row for row in modules() if row["fallbacks"]]
    assert (row["class"], row["line"]) == ("Sorting", line_of(Sorting.message, "sort("))
    (fallback,) = row["fallback_reasons"]
    assert fallback["reason"] == "messages are built for sort"
    assert fallback["actionable"] and "before the gather" in fallback["advice"]


def test_generated_code_and_the_aggregation_belong_to_the_layer(graph):
    layer = gnn.GraphConv(4, 4)
    layer.register_message_forward_hook(lambda *_: None)
    with ag.patch():
        gnn.Sequential("x, e", [(layer, "x, e -> x")])(*graph)
    assert {(row["module"], row["class"], row["file"]) for row in modules()} == {
        ("module_0", "GraphConv", __file__)
    }


def test_a_typed_model_has_the_users_line(graph):
    x, edges, kinds = *graph, [("a", "r", "a"), ("a", "s", "a")]
    model = gnn.to_hetero(gnn.GraphSAGE(4, 4, 1), (["a"], kinds))
    with ag.patch(strict=True):
        model({"a": x}, dict.fromkeys(kinds, edges))
    assert {row["file"] for row in modules()} == {__file__}


def test_a_method_other_than_forward_names_the_model(graph):
    with ag.patch(strict=True):
        gnn.GAE(Encoder()).encode(*graph)
    assert [(row["model"], row["module"]) for row in modules()] == [
        ("GAE", "encoder.convs.0"),
        ("GAE", "encoder.convs.1"),
    ]


def test_a_checkpoints_second_run_is_backward(graph):
    with ag.patch(strict=True):
        checkpoint(Net(), *graph, use_reentrant=True).sum().backward()
    assert [row["accelerated"] for row in modules() if not row["backward"]] == [1, 1]


def test_a_module_that_is_moved_or_is_not_registered():
    model = Stack(2)
    model()
    model.layers = nn.ModuleList(reversed(model.layers))
    model.layers[0].calls = 3
    model()
    assert by_module() == {"layers.0": 4, "layers.1": 2}
    ag.reset_report()
    del model.layers
    model.layers = [Counter()]
    model()
    assert [(row["model"], row["module"]) for row in modules()] == [("Counter", "")]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_model_with_a_scripted_part_and_an_empty_slot():
    model = Stack(1)
    model.scripted = torch.jit.script(nn.Sequential(nn.ReLU()))
    model.register_module("absent", None)
    model()
    assert by_module() == {"layers.0": 1}


def test_a_look_that_fails_does_not_fail_the_call(monkeypatch):
    monkeypatch.setattr(places, "of", lambda frame: 1 / 0)
    Stack(2)()
    assert by_module() == {"(others)": 2}


def test_none_of_the_users_code_runs():
    class Touchy(Counter):
        __hash__ = None

        def __eq__(self, other):
            raise AssertionError

        __bool__ = __len__ = __repr__ = __eq__

    model, state = Stack(0), random.getstate()
    model.layers.append(Touchy())
    for _ in range(200):
        model()
    assert by_module() == {"layers.0": 200} and random.getstate() == state


def test_nothing_is_kept_alive():
    class Deleting(Stack):
        def run(self):
            x = torch.ones(3)
            alive = weakref.ref(x)
            self()
            del x
            return alive()

    gc.disable()
    try:
        model = Deleting(1)
        assert model.run() is None
        report, alive = ag.report(), [weakref.ref(model), weakref.ref(model.layers[0])]
        del model
        assert [each() for each in alive] == [None, None]
    finally:
        gc.enable()
    assert pickle.loads(pickle.dumps(report)) == report
    assert json.loads(json.dumps(report.to_dict())) == report.to_dict()


@pytest.mark.parametrize("depth", [1, 2, 3, 5, 7, 16])
def test_few_calls_are_looked_at_and_the_estimates_are_near(depth, looks):
    model, steps = Stack(depth), 100_000 // depth
    model()
    assert all(row["exact"] for row in modules()) and len(modules()) == depth
    for _ in range(steps - 1):
        model()
    assert len(looks) < 800
    assert not any(row["exact"] for row in modules())
    assert sum(by_module().values()) == ag.report().accelerated == steps * depth
    assert list(by_module().values()) == pytest.approx([steps] * depth, rel=0.05 + depth / 200)


def test_no_modules_total_is_exact_while_any_call_is_unseen():
    Counter(row=("rare", "cpu"))()
    model = Stack(1)
    for _ in range(100):
        model()
    rare, _ = modules()
    assert rare["operators"][0]["exact"] and not rare["exact"]


def test_a_model_that_starts_late_is_found():
    early, late = Stack(1), Stack(3)
    for model in [early] * 20_000 + [late] * 300:
        model()
    assert len(modules()) == 3


def test_places_are_bounded(monkeypatch, looks):
    monkeypatch.setattr(counts, "MOST_PLACES", 8)
    model = Stack(50)
    for _ in range(100):
        model()
    assert len(modules()) == 9 and "(others)" in by_module()
    assert sum(by_module().values()) == 5000 and len(looks) < 300


def test_merged_rows_keep_their_places(monkeypatch):
    monkeypatch.setattr(counts, "MOST_ROWS", 4)
    for i in range(20):
        Stack(1, row=(f"op {i}", "cpu"))()
        reporting.trim()
    assert len(reporting.operator_calls) <= 5 and by_module() == {"layers.0": 20}


def test_threads_keep_their_own_modules():
    models = [type(f"Model{i}", (Stack,), {})(2) for i in range(4)]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as pool:
            runs = [pool.submit(lambda m: [m() for _ in range(5000)], model) for model in models]
            while not all(run.done() for run in runs):
                str(ag.report())
    finally:
        sys.setswitchinterval(interval)
    assert ag.report().accelerated == sum(row["accelerated"] for row in modules()) == 40_000
    assert {row["model"] for row in modules()} == {f"Model{i}" for i in range(4)}


def test_another_threads_calls_are_not_set_aside():
    with counts.set_aside(reporting.operator_calls) as block, ThreadPoolExecutor(1) as pool:
        Stack(2)()
        pool.submit(Stack(1)).result()
    assert by_module() == {"layers.0": 1}
    counts.repeats[block] += 10
    assert ag.report().accelerated == 21 and all(row["exact"] for row in modules())


def test_who_chose_the_schedule():
    for row in (ROW, (*ROW, "rule"), (*ROW, "measured")):
        reporting.operator_calls[row] += 1
    rows = ag.report().to_dict()["operators"]
    assert [(row["chosen_by"], row["calls"]) for row in rows] == [("rule", 2), ("measured", 1)]


@needs_custom_ops
def test_a_compiled_model_counts_as_a_whole_and_is_compiled_once(graph):
    with ag.patch(strict=True):
        model, counter = compile_anew(Net())
        for _ in range(50):
            model(*graph).sum().backward()
    assert counter.frame_count == 1
    assert [(row["module"], row["class"]) for row in modules()] == [("", "Net"), ("", "")]
    assert modules()[0]["file"] == __file__


def test_the_compiler_does_not_take_up_a_look_after_a_graph_break(monkeypatch):
    def count():
        torch._dynamo.graph_break()
        for _ in range(3):
            torch._dynamo.graph_break()  # in a loop, so that the whole frame is left to Python
            reporting.operator_calls[ROW] += 1

    def step(x):
        count()
        return x + 1

    traced, trace = [], torch._dynamo.convert_frame._compile
    monkeypatch.setattr(
        "torch._dynamo.convert_frame._compile",
        lambda code, *args, **kwargs: traced.append(code) or trace(code, *args, **kwargs),
    )
    step, counter = compile_anew(step, "eager", fullgraph=False)
    for _ in range(100):
        step(torch.ones(2))
    assert (ag.report().accelerated, counter.frame_count) == (300, 1)
    assert {code.co_filename for code in traced} == {__file__}


def test_a_dict_from_locals_stays_as_it_is():
    class Trainer(torch.nn.Module):
        def fit(self, rate=0.1):
            settings = locals()
            del settings["self"]
            rate /= 2
            ag.scatter_reduce(torch.ones(2, 1), torch.tensor([0, 1]), "sum", 2)
            return settings

    assert Trainer().fit() == {"rate": 0.1} and ag.report().accelerated

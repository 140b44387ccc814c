from dataclasses import replace

import pytest
import torch

from adaptive_gnn.tools.datasets import GraphData, planted_communities
from benchmarks import progress, tables
from benchmarks.case import Case, Workbench
from benchmarks.loops import COURSES, LOOPS, molecules, sampled, typed
from benchmarks.page.__main__ import filled
from benchmarks.page.sources import Sources
from benchmarks.suites import loops, loops_accuracy
from benchmarks.targets import outcomes


def small_graph():
    edges = torch.arange(60).repeat(2, 1)
    edges[0] ^= 1
    features = torch.randn(60, 5), torch.arange(60) % 3, torch.arange(60) % 2 == 0
    return GraphData("pairs", 60, edges, *features, graph_ptr=torch.arange(0, 61, 6))


@pytest.mark.parametrize("name", ["cora-gcn", "molecules-gine", "typed", "sampled-trimmed"])
def test_the_sides_of_a_loop_agree(name, monkeypatch):
    for setting in ("_WARM_UP", "_COMPARED_STEPS", "_ROUNDS"):
        monkeypatch.setattr(loops, setting, 1)
    for module in (molecules, sampled, typed):
        monkeypatch.setattr(module, "BATCH_SIZE", 4)
    is_sampled = LOOPS[name].graph.startswith("synthetic")
    graph = planted_communities(256, 8) if is_sampled else small_graph()
    record = loops.measure(Case("loops", graph.name, name, 8), Workbench(graph), 0.01)
    assert record["status"] == "ok" and ("stock" in record["loop"]) == (LOOPS[name].peer is None)
    assert tables.loop_figures(record)["Replay, ms"].endswith("(eager)")
    header = {"suite": "loops", "graph": "", "subject": name, "width": 8, "wall_seconds": 1}
    assert "patched" in progress.line(record | header)


def test_a_sampled_loop_is_held_to_stock_dgl():
    def record(name, **times):
        sides = {side: {"time": {"ms": ms}, "first_ms": ms} for side, ms in times.items()}
        header = {"suite": "loops", "subject": name, "status": "ok", "device_type": "cuda"}
        return header | {"device": "a GPU", "loop": sides}

    records = [record("sampled-blocks", stock=8, patched=4, replay=8)]
    records.append(record("sampled-trimmed", patched=4, replay=2))
    judged = {outcome.what: (outcome.measured, outcome.met) for outcome in outcomes(records)}
    assert judged["Loops: sampled SAGE, patched"] == ("2.00x DGL", True)
    assert judged["Loops: sampled SAGE, replay"] == ("2.00x DGL", False)
    assert judged["Loops: the first 100 steps, replay"] == ("1.00x patched, worst 0.50x", False)


@pytest.mark.parametrize("name", COURSES)
def test_the_sides_learn_alike_from_the_same_seeds(name, monkeypatch):
    monkeypatch.setitem(COURSES, name, replace(COURSES[name], epochs=2))
    graph, case = small_graph(), Case("loops-accuracy", "pairs", name, 8)
    x, y = torch.randn(60, molecules.ATOM_FEATURES), torch.arange(60) // 6 % 2
    graph = replace(graph, x=x, y=y, test_mask=~graph.train_mask)
    record = loops_accuracy.measure(case, Workbench(graph), 0.01)
    assert record["status"] == "ok" and record["patched_accelerated"]
    assert record["stock_accuracy"] == record["patched_accuracy"] == record["replay_accuracy"]
    assert "0 of 4 replayed" in progress.line(record | vars(case) | {"wall_seconds": 1})
    assert loops_accuracy._status(record, torch.device("cuda")) == "not replayed"
    with pytest.raises(ValueError, match="needs features and labels"):
        loops_accuracy.measure(case, Workbench(replace(graph, y=None)), 0.01)


def test_each_sides_accuracy_is_held_to_stock():
    record = {"suite": "loops-accuracy", "subject": "gin", "status": "ok", "device_type": "cuda"}
    runs = {"stock": [0.7, 0.8], "patched": [0.704, 0.806], "replay": [0.69, 0.77]}
    record |= {f"{side}_accuracy": values for side, values in runs.items()}
    record |= {"steps": 9, "replayed": 7}
    assert [outcome.met for outcome in outcomes([record])] == [True, False]
    page = filled("<!-- generated: loops-accuracy -->\n<!-- end -->", Sources([record], [], [], []))
    assert (
        "| 75.00 ±5.00 | 75.50 ±5.10 | +0.50 ±0.10 | 73.00 ±4.00 | -2.00 ±1.00 | 7 of 9 |" in page
    )

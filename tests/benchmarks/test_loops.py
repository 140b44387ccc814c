import pytest
import torch

from adaptive_gnn.tools.datasets import GraphData, planted_communities
from benchmarks import progress, tables
from benchmarks.case import Case, Workbench
from benchmarks.loops import LOOPS, molecules, sampled, typed
from benchmarks.suites import loops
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
        return header | {"loop": sides}

    records = [record("sampled-blocks", stock=8, patched=4, replay=8)]
    records.append(record("sampled-trimmed", patched=4, replay=2))
    judged = {outcome.what: (outcome.measured, outcome.met) for outcome in outcomes(records)}
    assert judged["Loops: sampled SAGE, patched"] == ("2.00x DGL", True)
    assert judged["Loops: sampled SAGE, replay"] == ("2.00x DGL", False)
    assert judged["Loops: the first 100 steps, replay"] == ("1.00x patched, worst 0.50x", False)

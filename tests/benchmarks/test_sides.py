"""The peers and our further modes: each computes the patched model's function, or is caught."""

import os
from dataclasses import replace

import numpy as np
import pytest
import torch

import adaptive_gnn as ag
from adaptive_gnn.tools.datasets import GraphData
from adaptive_gnn.tools.workloads.framework import MODELS
from adaptive_gnn_pyg.workloads.models import Model
from benchmarks import allocations, census, environment, results, run, tables, too_large
from benchmarks.case import Case, Workbench
from benchmarks.sides import SIDES, compilation, measuring, pyg_models

pytestmark = pytest.mark.usefixtures("no_collections")
CPU = torch.device("cpu")


def graph(nodes=31, edges=400):
    """Directed, with some self loops and a node without in-edges."""
    drawn = torch.randint(nodes * (nodes - 1), (edges,), generator=torch.Generator().manual_seed(0))
    keys = drawn.unique()
    return GraphData("random", nodes, torch.stack([keys % nodes, keys // nodes]))


def sides(model, *names, data=None):
    case = Case("large", "random", model, 8, names)
    return measuring.measure(case, Workbench(data or graph()), 1e-4)["sides"]


def assert_agrees(side):
    assert side["status"] == "ok", side
    assert side["train"]["output_error"] < 1e-4 and side["train"]["gradient_error"] < 1e-3


@pytest.fixture
def launch(tmp_path):
    data, file, out = graph(), tmp_path / "graph.npz", tmp_path / "out.jsonl"
    np.savez(file, indptr=data.indptr(), indices=data.edge_index[0])

    def launch(*arguments, suite="large"):
        quick = "--models", "gin", "--effort", "0.001", "--device", "cpu", "--commit", "abc"
        widths = () if "--widths" in arguments else ("--widths", "8")
        code = run.main(
            [suite, *quick, *widths, "--graphs", str(file), "--out", str(out), *arguments]
        )
        return code, results.read(out)

    launch.out = out
    return launch


@pytest.mark.parametrize("model", MODELS)
def test_the_peers_compute_the_same_function(model, monkeypatch):
    pytest.importorskip("tests.support.patched_dgl")
    monkeypatch.setattr(torch, "compile", lambda function, **options: function)
    monkeypatch.setattr(pyg_models, "_compiled", {})
    names = [name for name in ("pyg-compile", "pyg-csr", "dgl") if model in SIDES[name].models]
    found = sides(model, *names)
    assert list(found) == names
    for side in found.values():
        assert_agrees(side)
        assert not side["train"]["our_kernels"]


def test_dgls_own_gcn_layer_serves_an_undirected_graph():
    pytest.importorskip("tests.support.patched_dgl")
    src, dst = graph().edge_index
    data = replace(graph(), edge_index=torch.stack([torch.cat([src, dst]), torch.cat([dst, src])]))
    entry = SIDES["dgl"].set_up(Case("large", "", "gcn", 8), Workbench(data))
    assert type(entry.framework.model("gcn", 4, 8, 2, 0).first).__name__ == "GraphConv"
    assert_agrees(sides("gcn", "dgl", data=data)["dgl"])


def test_one_compilation_serves_graphs_of_other_sizes(monkeypatch):
    monkeypatch.setattr(compilation, "BACKEND", "eager")
    monkeypatch.setattr(pyg_models, "_compiled", {})
    first, second = (sides("gcn", "pyg-compile", data=data) for data in (graph(), graph(43, 300)))
    assert_agrees(first["pyg-compile"])
    assert first["pyg-compile"]["train"]["compiled"]["graphs"] == 1
    assert "compiled" not in second["pyg-compile"]["train"]
    assert_agrees(second["pyg-compile"])


def test_a_step_that_was_not_captured_is_recorded_as_such():
    side = sides("gcn", "replay")["replay"]
    assert_agrees(side)
    assert side["train"]["replayed"] is side["infer"]["replayed"] is False


@pytest.mark.gpu
@pytest.mark.parametrize("model", ["gcn", "gat"])
def test_our_modes_on_a_gpu(model):
    found = sides(model, "compiled", "replay", data=graph(2000, 200_000).to("cuda"))
    assert [side.get("failure", side["status"]) for side in found.values()] == ["ok", "ok"]
    assert found["compiled"]["train"]["our_kernels"]
    assert found["replay"]["train"]["replayed"] and found["replay"]["infer"]["replayed"]


@pytest.mark.parametrize(
    "spoil",
    [lambda out: out.roll(1, 0), lambda out: 2 * out - out.detach()],
    ids=["output", "gradient"],
)
def test_a_wrong_side_is_a_mismatch_and_is_retried(launch, monkeypatch, spoil):
    forward = Model.forward

    def spoilt(self, x, edges, batch=None):
        out = forward(self, x, edges, batch)
        return out if edges.layout is torch.strided else spoil(out)

    with monkeypatch.context() as patch:
        patch.setattr(Model, "forward", spoilt)
        code, (record,) = launch("--with", "pyg-csr")
    assert (code, record["status"], record["sides"]["pyg-csr"]["status"]) == (1, "ok", "mismatch")
    assert launch("--with", "pyg-csr")[0] == 0


def test_a_case_runs_again_for_a_side_that_it_lacks(launch, capsys):
    launch()
    for _ in range(2):
        launch("--with", "pyg-csr")
    assert len(launch.out.read_text().splitlines()) == 2
    launch("--compact")
    assert len(launch.out.read_text().splitlines()) == 1
    tables.main([str(launch.out)])
    assert "| pyg-csr, ms |" in capsys.readouterr().out
    with pytest.raises(SystemExit):
        launch("--with", "pyg-csr", suite="minibatch")
    assert "only to the suites large, small and models" in capsys.readouterr().err


def test_a_peer_that_ran_out_of_memory_is_not_tried_at_a_greater_size(launch, monkeypatch):
    forward, attempts = Model.forward, []

    def greedy(self, *arguments):
        if torch.is_grad_enabled() and ag.patching.options() is None:
            attempts.append(self.first.nn[0].out_features)
            raise torch.cuda.OutOfMemoryError
        return forward(self, *arguments)

    monkeypatch.setattr(Model, "forward", greedy)
    code, records = launch("--with", "pyg-csr", "--widths", "8", "16", "4")
    assert (code, attempts) == (0, [8, 8, 4, 4])
    for record in records:
        assert record["train"]["stock"] is record["sides"]["pyg-csr"]["train"] is None
        assert record["infer"]["stock"] and record["sides"]["pyg-csr"]["infer"]
    for change in ({"versions": {"torch": "0"}}, {"device": "another"}, {"subject": "gcn"}):
        assert not too_large.known(records[1] | change, records)


@pytest.mark.parametrize("fate", ["fault", "crash"])
def test_a_peer_that_ends_the_process_costs_no_other_figure(launch, monkeypatch, fate):
    attempts, usable, left = [], [True], []

    def set_up(case, bench):
        attempts.append(case.width)
        left.append(launch.out.read_bytes())
        usable[0] = False
        raise RuntimeError("illegal memory access") if fate == "fault" else SystemExit

    def execv(program, argv):
        raise SystemExit

    monkeypatch.setitem(SIDES, "pyg-csr", replace(SIDES["pyg-csr"], set_up=set_up))
    monkeypatch.setattr(environment, "is_usable", lambda device: usable[0])
    monkeypatch.setattr(os, "execv", execv)
    arguments = "--with", "replay", "pyg-csr", "--widths", "8", "16", "4"
    with pytest.raises(SystemExit):
        launch(*arguments)
    if fate == "crash":
        launch.out.write_bytes(left[0])
    usable[0] = True
    with pytest.raises(SystemExit):
        launch(*arguments, "--keep-failed")
    assert attempts == [8, 4]
    for record in results.read(launch.out)[:2]:
        assert record["train"]["speedup"] and record["sides"]["pyg-csr"]["fatal"]
        assert_agrees(record["sides"]["replay"])
    tables.main([str(launch.out)])


def test_a_peers_own_error_for_a_lack_of_memory_is_no_failure(monkeypatch):
    def set_up(case, bench):
        raise RuntimeError("CUSPARSE_STATUS_ALLOC_FAILED")

    monkeypatch.setitem(SIDES, "pyg-csr", replace(SIDES["pyg-csr"], set_up=set_up))
    side = sides("gin", "pyg-csr")["pyg-csr"]
    assert (side["status"], side["train"], side["infer"]) == ("ok", None, None)


def test_a_tensor_of_a_row_an_edge_is_told_from_a_larger_one_of_a_row_a_node():
    def call():
        return torch.empty(7, 1000), torch.empty(10, 16), torch.empty(10, 2)

    assert allocations.floats_per_edge(call, nodes=7, edges=10_001, on=CPU) < 0.02
    assert allocations.floats_per_edge(lambda: (call(), torch.empty(11, 28)), 7, 11, CPU) == 28


def test_the_census_counts_only_layers_whose_messages_are_never_built(capsys):
    assert census.main(["--layers", "GINConv", "RGATConv", "WLConv"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert [line.split()[-1] for line in lines[:3]] == ["fused", "-", "-"]
    assert lines[3].startswith("1 of 3 layers")
    assert len(census.layers()) == 57

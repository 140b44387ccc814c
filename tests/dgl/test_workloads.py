"""DGL's side of `demo`, `bench` and the benchmark suites."""

import gc
import json
import re

import numpy as np
import pytest
import torch

import adaptive_gnn as ag
from adaptive_gnn.tools.cli import main, workload
from adaptive_gnn.tools.datasets import planted_communities
from adaptive_gnn.tools.workloads.comparison import compare
from adaptive_gnn.tools.workloads.framework import MODELS
from adaptive_gnn.tools.workloads.task import node_task
from benchmarks import results, run, tables
from benchmarks.suites import SUITES, accuracy, operators
from benchmarks.targets import outcomes
from tests.support.patched_dgl import dgl

from adaptive_gnn_dgl.workloads import FRAMEWORK  # isort: skip
from adaptive_gnn_dgl.build import HAS_CUDA  # isort: skip

DGL = ("--framework", "dgl", "--device", "cpu")


@pytest.fixture
def launch(tmp_path, monkeypatch):
    """Runs a suite on two small graphs side by side, and gives its records."""
    monkeypatch.setattr(gc, "freeze", lambda: None)
    monkeypatch.setattr(gc, "collect", lambda: 0)
    monkeypatch.setattr(accuracy, "_EPOCHS", 2)
    file, out, mask = tmp_path / "pairs.npz", tmp_path / "out.jsonl", np.ones(5, bool)
    graph = {"indptr": [0, 1, 2, 4, 5, 5], "indices": [1, 0, 3, 4, 2], "graph_ptr": [0, 2, 5]}
    np.savez(file, **graph, y=[0, 0, 1, 1, 1], train_mask=mask, test_mask=mask)

    def launch(*arguments):
        quick = ("--effort", "0.01", "--widths", "16", "--commit", "abc", "--device", "cpu")
        run.main([*arguments, *quick, "--graphs", str(file), "--out", str(out)])
        return results.read(out)

    launch.out = out
    return launch


@pytest.mark.parametrize("model", MODELS)
def test_every_model_agrees_with_stock(model, monkeypatch):
    monkeypatch.setattr(ag, "patch", lambda patch=ag.patch: patch(strict=True))
    result = compare(FRAMEWORK, model, 16, [node_task(planted_communities(64, 4))], seconds=1e-4)
    assert result.output_error < 1e-4
    assert result.gradient_error < 1e-3
    assert result.bypassed == 0


def test_stock_runs_on_the_cpu_where_it_has_no_cuda(gpu):
    tasks = [node_task(planted_communities(64, 4)).to(gpu)]
    with pytest.MonkeyPatch.context() as patch:
        if not torch.cuda.is_available():
            for name in ("synchronize", "reset_peak_memory_stats"):
                patch.setattr(torch.cuda, name, lambda device: None)
            for name in ("memory_reserved", "memory_allocated", "max_memory_allocated"):
                patch.setattr(torch.cuda, name, lambda device: 0)
            patch.setattr(torch.optim.Adam, "step", lambda self: None)
        result = compare(FRAMEWORK, "gcn", 16, tasks, seconds=1e-4, rounds=2, unseen=True)
    assert result.agrees
    assert result.bypassed == HAS_CUDA  # whose kernels take new small graphs
    assert (result.train.stock.peak_bytes is None) != HAS_CUDA


def test_demo(capsys, monkeypatch):
    monkeypatch.setattr(workload, "_BUILT_IN", {"cpu": (500, 30)})
    assert main(["demo", *DGL, "--models", "gcn", "--width", "16"]) == 0
    out = capsys.readouterr().out
    stock, patched = map(float, re.findall(r"^gcn, .* ([\d.]+)%$", out, re.MULTILINE))
    assert stock > 30  # guessing gives 12.5
    assert patched == pytest.approx(stock, abs=1)
    assert "aggregation" in out


def test_bench_takes_citation_graphs_from_dgl(capsys, monkeypatch):
    g = dgl.graph(([1, 0], [1, 0]))
    masks = dict.fromkeys(("train_mask", "val_mask", "test_mask"), torch.ones(2, dtype=torch.bool))
    g.ndata.update(feat=torch.eye(2), label=torch.arange(2), **masks)
    monkeypatch.delenv("ADAPTIVE_GNN_DATA", raising=False)
    monkeypatch.setattr(dgl.data, "CoraGraphDataset", lambda raw_dir, verbose: [g])
    arguments = ["bench", "cora", *DGL, "--models", "gcn", "--seconds", "0.001", "--json"]
    assert main(arguments) == 0
    case = json.loads(capsys.readouterr().out)
    assert (case["graph"], case["agrees"]) == ("cora", True)

    def offline(raw_dir, verbose):
        raise OSError("no network")

    monkeypatch.setattr(dgl.data, "CoraGraphDataset", offline)
    assert main(arguments) == 2
    assert "DGL could not download cora" in capsys.readouterr().err


def test_every_suite_runs_and_is_tabulated(launch, capsys):
    suites = [suite for suite in SUITES if suite.startswith("dgl-")]
    records = launch(*suites, "--models", "gcn", *operators.OPERATORS)
    assert [record["status"] for record in records] == ["ok"] * (5 + len(operators.OPERATORS))
    assert all(record["versions"]["dgl"].startswith(dgl.__version__) for record in records)
    tables.main([str(launch.out)])
    printed = capsys.readouterr().out
    assert all(f"### {suite}\n" in printed for suite in suites)


def test_an_operator_that_differs_from_dgls_is_a_mismatch(launch, monkeypatch):
    monkeypatch.setattr(dgl.ops, "copy_u_sum", lambda g, x: x)
    assert launch("dgl-operators", "--operators", "sum")[0]["status"] == "mismatch"


def test_each_group_of_operators_has_its_own_target():
    common = {"suite": "dgl-operators", "status": "ok", "device_type": "cuda"}
    speedups = {"sum": 1.0, "weighted-sum": 9.0, "mean": 0.1, "max": 2.0, "dot": 2.0}
    records = [common | {"subject": key, "speedup": value} for key, value in speedups.items()]
    judged = [(outcome.measured, outcome.met) for outcome in outcomes(records)]
    assert judged == [("2.00x DGL", False), ("3.00x DGL", True)]

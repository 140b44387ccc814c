import importlib.util
import re

import numpy as np
import pytest
import torch
from torch_geometric.data import Data

from adaptive_gnn.tools.cli import demo, workload
from adaptive_gnn_pyg import workloads

QUICK = ("--models", "gcn", "--epochs", "1")


def accuracy(output, row):
    return float(re.search(rf"^{row} .* ([\d.]+)%$", output, re.MULTILINE)[1])


def test_stock_and_patched_learn_the_built_in_graph_equally(cli, monkeypatch):
    monkeypatch.setattr(workload, "_BUILT_IN", {"cpu": (2000, 30), "cuda": (2000, 30)})
    done = cli("demo", "--epochs", "15")
    assert done.code == 0
    assert "synthetic-communities: 2,000 nodes, 60,000 edges" in done.out
    for model in ("gcn", "sage-mean", "gat"):
        stock = accuracy(done.out, f"{model}, stock")
        assert stock > 60
        assert accuracy(done.out, f"{model}, patched") == pytest.approx(stock, abs=1)


def test_takes_a_file_or_a_name(cli, graph_file, monkeypatch):
    assert "mine: 2,000 nodes" in cli("demo", graph_file, *QUICK).out
    monkeypatch.setenv("ADAPTIVE_GNN_DATA", str(graph_file.parent))
    assert "mine: 2,000 nodes" in cli("demo", "mine", *QUICK).out


def test_a_bare_graph_is_timed_without_an_accuracy(cli, tmp_path):
    np.savez(tmp_path / "bare.npz", indptr=[0, 1, 2], indices=[1, 0])
    done = cli("demo", tmp_path / "bare.npz", *QUICK)
    assert done.code == 0
    assert "no accuracy to report" in done.out
    assert "Test accuracy" not in done.out


def test_citation_graphs_come_from_pyg_when_no_file_has_them(cli, monkeypatch):
    monkeypatch.delenv("ADAPTIVE_GNN_DATA", raising=False)
    masks = dict.fromkeys(("train_mask", "val_mask", "test_mask"), torch.ones(2, dtype=torch.bool))
    data = Data(torch.eye(2), torch.tensor([[0, 1], [1, 0]]), y=torch.arange(2), **masks)
    monkeypatch.setattr(workloads, "Planetoid", lambda root, name: {"CiteSeer": [data]}[name])
    assert "citeseer: 2 nodes, 2 edges" in cli("demo", "Citeseer", *QUICK).out

    def offline(root, name):
        raise OSError("no network")

    monkeypatch.setattr(workloads, "Planetoid", offline)
    done = cli("demo", "cora")
    assert done.code == 2
    assert "could not download cora" in done.err


def test_running_out_of_memory_is_a_result(cli, graph_file, monkeypatch):
    def fit(framework, model, graph, real=demo.fit, **options):
        if graph.name == "mine":
            raise torch.cuda.OutOfMemoryError
        return real(framework, model, graph, **options)

    monkeypatch.setattr(demo, "fit", fit)
    done = cli("demo", graph_file, *QUICK)
    assert done.code == 0
    assert re.search("gcn, stock +out of memory", done.out)


@pytest.mark.parametrize("command", ["demo", "bench"])
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("nonsense",), "no graph named 'nonsense'"),
        (("absent.npz",), "absent.npz does not exist"),
        ((__file__,), "not an .npz archive"),
        (("--models", "gcnn"), "unknown model 'gcnn'; expected one of gcn,"),
        (("--device", "tpu"), "expected auto, cpu, cuda or cuda:N, got 'tpu'"),
        (("--device", "cuda:99"), "there is no cuda:99"),
    ],
)
def test_bad_arguments(cli, command, arguments, message):
    done = cli(command, *arguments)
    assert done.code == 2
    assert message in done.err


def test_bad_sizes(cli, tmp_path):
    np.savez(tmp_path / "empty.npz", indptr=[0], indices=[])
    np.savez(tmp_path / "unlabelled.npz", indptr=[0, 0], indices=[], y=[-1])
    assert "has no nodes" in cli("demo", tmp_path / "empty.npz").err
    assert "no labelled training node" in cli("demo", tmp_path / "unlabelled.npz").err
    assert "at least 1, got '0'" in cli("demo", "--epochs", "0").err
    assert "8 heads divide, got 20" in cli("demo", "--width", "20").err


def test_without_pyg_the_install_command_is_given(cli, monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    done = cli("demo")
    assert done.code == 2
    assert "-m pip install torch_geometric" in done.err

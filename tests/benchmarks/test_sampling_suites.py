import importlib
import importlib.util

import numpy as np
import pytest
import torch

import adaptive_gnn as ag
from adaptive_gnn.tools.datasets.synthetic import planted_communities
from benchmarks import dgl_build, results, run, tables
from benchmarks.sampling import layers
from benchmarks.sampling.reference import Reference, WrongSample
from benchmarks.suites import sampling
from benchmarks.targets import outcomes
from tests.support.sampling import NODES, lumpy_edges, lumpy_graph, lumpy_weights

SEEDS = torch.arange(8)


@pytest.fixture
def launch(tmp_path, monkeypatch, no_collections):
    if importlib.util.find_spec("dgl") is None:
        pytest.skip("needs DGL")
    dgl_build.framework()
    sizes = {"races.BATCHES": 3, "races.WALKERS": 64, "races.LAYER_SIZES": (9, 9)}
    for name, size in (sizes | {"learning.EPOCHS": 1}).items():
        monkeypatch.setattr(f"benchmarks.sampling.{name}", size)
    data, graph, out = planted_communities(200, 12), tmp_path / "graph.npz", tmp_path / "out"
    fields = {name: getattr(data, name) for name in ("x", "y", "train_mask", "test_mask")}
    np.savez(graph, indptr=data.indptr(), indices=data.edge_index[0], **fields)

    def launch(*arguments):
        small = "--widths", "8", "--effort", "0.001", "--device", "cpu", "--commit", "abc"
        run.main([*arguments, *small, "--graphs", str(graph), "--out", str(out)])
        return results.read(out)

    return launch


def test_every_job_runs_and_is_tabulated(launch, tmp_path, capsys):
    launch("sampling-cpu", "--models", "neighbors")
    records = launch("sampling", "sampling-accuracy")
    assert [r.get("failure", r["status"]) for r in records] == ["ok"] * 13
    by_subject = {record["subject"]: record for record in records}
    assert by_subject["ladies"]["batches"] == 3 and by_subject["loader"]["bypassed"] == 0
    assert (by_subject["node2vec"]["walkers"], by_subject["node2vec"]["dgl_walkers"]) == (64, 4)
    capsys.readouterr()
    tables.main([str(tmp_path / "out")])
    printed = capsys.readouterr().out
    assert "Sampling on the CPU: an epoch" in printed and "accuracy with PyG's loader" in printed
    assert "| ladies, 8 | 3 batches |" in printed and "Sampling: LADIES" not in printed


def test_dgls_other_samplers_are_checked_and_timed(launch, monkeypatch):
    monkeypatch.setattr("benchmarks.sampling.others._BATCHES", 2)
    records = launch("sampling-others")
    assert [r.get("failure", r["status"]) for r in records] == ["ok"] * len(sampling.OTHERS)
    assert all(record["seeds"] == 16 and record["speedup"] > 0 for record in records)


def test_edges_under_the_wrong_ids_get_no_time(launch, monkeypatch):
    kind = importlib.import_module("dgl").dataloading.ShaDowKHopSampler
    sample = kind.sample

    def shifted(*arguments):
        batch = sample(*arguments)
        batch[2].edata["_ID"] = batch[2].edata["_ID"].roll(1)
        return batch

    monkeypatch.setattr(kind, "sample", shifted)
    (record,) = launch("sampling-others", "--models", "shadow")
    assert "exists under its id" in record["failure"]


def test_a_wrong_sample_gets_no_time(launch, monkeypatch):
    stay = lambda g, starts, length, weights: starts[:, None].expand(-1, length + 1)  # noqa: E731
    monkeypatch.setattr(ag.sampling, "random_walk", stay)
    (record,) = launch("sampling", "--models", "walks")
    assert record["failure"].startswith("WrongSample") and "speedup" not in record


def test_each_job_has_its_own_target():
    common = {"suite": "sampling", "status": "ok", "device_type": "cuda", "speedup": 6}
    found = list(outcomes([common | {"subject": subject} for subject in sampling.SUBJECTS]))
    assert [o.met for o in found] == [False, False, True, True, True, True, False, False, None]


def reference(weighted=True):
    src, dst = lumpy_edges()
    return Reference(dst, src, NODES, lumpy_weights("cpu") if weighted else None)


@pytest.mark.parametrize(
    ("spoil", "claim"),
    [
        (lambda picks: picks[:, 1:], "has its fan-out"),
        (lambda picks: picks[:, [1, *range(1, picks.shape[1])]], "drawn twice"),
        (lambda picks: picks + torch.tensor([[1], [0], [0]]), "exists under its id"),
        (lambda picks: picks - 1, "in range"),
    ],
)
def test_spoilt_picks_are_caught(spoil, claim):
    edges = ag.sampling.sample_neighbors(lumpy_graph("cpu"), SEEDS, 3, weights=lumpy_weights("cpu"))
    picks = torch.stack([edges.src, edges.dst, edges.edge_ids])
    reference().check_picks(SEEDS, picks, 3)
    with pytest.raises(WrongSample, match=claim):
        reference().check_picks(SEEDS, spoil(picks), 3)


def test_ignored_weights_and_the_wrong_expansion_are_caught():
    (batch,) = ag.sampling.NeighborSampler(lumpy_graph("cpu"), SEEDS, [3, 3], expand="new")
    reference(False).check_layers(SEEDS, layers.of_subgraph(batch, "new"), [3, 3])
    with pytest.raises(WrongSample, match="has its fan-out"):
        reference(False).check_layers(SEEDS, layers.of_subgraph(batch, "all"), [3, 3])
    with pytest.raises(WrongSample, match="has weight"):
        reference().check_layers(SEEDS, layers.of_subgraph(batch, "new"), [3, 3])


def test_a_walk_that_ends_early_is_caught():
    walks, check = (
        ag.sampling.random_walk(lumpy_graph("cpu"), SEEDS, 4),
        Reference(*lumpy_edges(), NODES),
    )
    check.check_walks(SEEDS, walks, 4)
    walks[0, -1] = -1
    with pytest.raises(WrongSample, match="dead ends"):
        check.check_walks(SEEDS, walks, 4)

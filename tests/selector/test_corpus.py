import json
import random

import numpy as np
import pytest
import torch

from adaptive_gnn.ir.lowering import lower
from adaptive_gnn.tools.datasets import planted_communities
from adaptive_gnn.tools.tuning import corpus, subjects


def test_the_generated_graphs_alone_are_enough():
    recipes = corpus.generated()
    sizes = [recipe.num_edges for recipe in recipes]
    assert len({recipe.name for recipe in recipes}) == len(recipes) >= 128
    assert (min(sizes), max(sizes)) == (10**3, 10**8)
    assert not {r.name for r in recipes} & {r.name for r in corpus.generated(seed=1)}


def test_the_families_differ(device):
    recipes = [r for r in corpus.generated() if r.num_edges == 10**5]
    graphs = {r.family: r.build(torch.device(device), "by destination") for r in recipes}
    assert {graph.num_edges for graph in graphs.values()} == {10**5}
    profiles = {family: graph.profile("v") for family, graph in graphs.items()}
    assert profiles["band"].spread < 0.2 < 1 < profiles["skewed"].spread
    assert profiles["hubs"].max_degree > 5 * profiles["uniform"].max_degree
    assert profiles["small-graphs"].near_reuse > 2 * profiles["uniform"].near_reuse


@pytest.mark.parametrize("order", corpus.ORDERS)
def test_the_order_of_edges(device, order):
    graph = corpus.generated()[0].build(torch.device(device), order)
    assert graph.dst.ascending == (order == "by destination")
    assert graph.src.ascending == (order == "by source")
    assert graph.num_edges == 1000 + (order == "with loops") * graph.num_dst


def test_what_comes_from_a_real_graph_stays_in_its_family(device, tmp_path, monkeypatch):
    data = planted_communities(2000, 30)
    for name in ("a", "b"):
        np.savez(tmp_path / name, indptr=data.indptr(), indices=data.edge_index[0])
    (tmp_path / "catalog.json").write_text(json.dumps({"graphs": {"a": {"family": "social"}}}))
    monkeypatch.setenv("ADAPTIVE_GNN_DATA", str(tmp_path))
    recipes = corpus.real()
    assert [recipe.family for recipe in recipes] == ["social"] * 4 + ["b"] * 4
    whole, renumbered, *parts = (r.build(torch.device(device), "shuffled") for r in recipes[:4])
    assert whole.num_edges == renumbered.num_edges == data.num_edges
    assert all(0 < part.num_edges < data.num_edges / 2 for part in parts)


def test_subjects_cover_both_directions_and_every_type():
    rng = random.Random(0)
    drawn = [subjects.draw_subject(rng) for _ in range(1000)]
    assert {subject.name for subject in drawn} == set(subjects.CLASSES)
    assert {subject.op.target for subject in drawn} == set("uve")
    assert len({subject.op.dtype for subject in drawn}) == 4
    assert all(lower(subject.op) for subject in drawn)

import pytest
import torch
from torch_geometric.loader import LinkNeighborLoader
from torch_geometric.sampler import NegativeSampling

from tests.support.loader_graphs import (
    NEIGHBORS,
    PINNED_TOO,
    assert_consistent,
    assert_equals,
    by_hand,
    heterogeneous,
    homogeneous,
    stores,
)

NAMES = pytest.mark.parametrize("name", [(None, None, None), ("a", "to", "a"), ("b", "to", "a")])


def load(site, name, **options):
    data = heterogeneous() if name[0] else homogeneous()
    links = stores(data)[1][name].edge_index[:, :17]
    inputs = (name, links.to(site.home)) if name[0] else links.to(site.home)
    loader = LinkNeighborLoader(data.clone().to(site.home), [-1], inputs, batch_size=3, **options)
    batches = [site.check(batch) for batch in loader]
    assert len(batches) == site.calls(NEIGHBORS) == 6
    for batch in batches:
        assert_consistent(batch, data)
    return data, links, batches


@NAMES
@pytest.mark.parametrize("disjoint", [False, True])
def test_binary_negatives(site, name, disjoint):
    _, links, batches = load(site, name, neg_sampling_ratio=2.0, disjoint=disjoint, shuffle=True)
    for batch in batches:
        nodes, store = stores(batch)[0], stores(batch)[1][name]
        count, (src, dst) = len(store.input_id), store.edge_label_index
        ends = torch.stack([nodes[name[0]].n_id[src], nodes[name[2]].n_id[dst]])
        assert ends[:, :count].tolist() == links[:, store.input_id].tolist()
        assert store.edge_label.tolist() == [1] * count + [0] * 2 * count


@NAMES
@PINNED_TOO
def test_weighted_triplet_negatives(site, name):
    weight = (torch.arange(30 if name[0] else 60) == 13).float().to(site.home)
    _, links, batches = load(site, name, neg_sampling=NegativeSampling("triplet", 2, None, weight))
    for batch in batches:
        source, target = stores(batch)[0][name[0]], stores(batch)[0][name[2]]
        ends = [source.n_id[source.src_index].tolist(), target.n_id[target.dst_pos_index].tolist()]
        assert ends == links[:, stores(batch)[1][name].input_id].tolist()
        assert target.n_id[target.dst_neg_index].tolist() == [[13, 13]] * len(ends[0])


@NAMES
@pytest.mark.parametrize("time_attr", ["time", "edge_time"])
def test_temporal_links_and_their_negatives(site, name, time_attr):
    until = torch.randint(5, 40, (17,))
    options = {"time_attr": time_attr, "edge_label_time": until.to(site.home)}
    data, _, batches = load(site, name, neg_sampling="binary", **options)
    for batch in batches:
        nodes, store = stores(batch)[0], stores(batch)[1][name]
        ends = zip(name[::2], store.edge_label_index, strict=True)
        seeds = [
            (kind, node) for kind, places in ends for node in nodes[kind].n_id[places].tolist()
        ]
        times = until[store.input_id].tolist() * 4
        expected = by_hand(data, seeds, [-1], True, time_attr, times)
        assert_equals(batch, expected, links=len(store.input_id))


def test_negatives_do_not_depend_on_the_number_of_threads(host, monkeypatch):
    loader, runs = LinkNeighborLoader(homogeneous(), [2], neg_sampling="binary", batch_size=40), []
    for threads in (1, 3):
        monkeypatch.setattr(torch, "get_num_threads", lambda threads=threads: threads)
        torch.manual_seed(0)
        runs.append([(batch.n_id.tolist(), torch.rand(1).item()) for batch in loader])
    assert runs[0] == runs[1]


def test_what_is_drawn_ahead_in_inference_mode_can_be_trained_on(host):
    batches = iter(LinkNeighborLoader(homogeneous(), [2], neg_sampling="binary"))
    with torch.inference_mode():
        next(batches), next(batches)
    assert not any(torch.is_tensor(value) and value.is_inference() for _, value in next(batches))

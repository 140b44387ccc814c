"""A mini-batch that we assemble equals the one that PyG's filters make of the same sample."""

import numpy as np
import pytest
import torch
from torch_geometric.loader import LinkNeighborLoader, NeighborLoader

from adaptive_gnn.planning import sampling_policy
from adaptive_gnn_pyg.sampling import assembly
from tests.support.loader_graphs import heterogeneous, homogeneous


def contents(batch):
    def shown(value):
        if isinstance(value, torch.Tensor):
            assert value.untyped_storage().nbytes() == value.nbytes
            return value.dtype, value.device, value.shape, value.requires_grad, value.tolist()
        return repr(value)

    return [(s._key, key, shown(value)) for s in batch.stores for key, value in s.items()]


def odd(data, home):
    nodes, edges = data.node_stores[0], data.edge_stores[0]
    count = nodes.num_nodes
    data = data.to(home)
    nodes.num_nodes, nodes.note, nodes.array = count, "a note", np.arange(count)
    nodes.n_id, nodes.batch = nodes.time + 1, nodes.time + 2
    nodes.learnt, nodes.turned = nodes.x.clone().requires_grad_(), nodes.x.t().contiguous().t()
    edges.edge_label, edges.edge_label_index = edges.edge_weight, edges.edge_index.flip(0)
    data.version = torch.ones(())
    return data


@pytest.mark.parametrize("kind", ["nodes", "times", "binary", "triplet"])
@pytest.mark.parametrize("graph", [homogeneous, heterogeneous])
def test_it_equals_that_of_the_filters(site, graph, kind, monkeypatch):
    data, is_typed, runs = odd(graph(), site.home), graph is heterogeneous, []
    assembled, assemble, links = [], assembly.assemble, torch.randint(17, (2, 9))
    monkeypatch.setattr(assembly, "assemble", lambda *a: assembled.append(a) or assemble(*a))
    monkeypatch.setattr(sampling_policy, "repays_own_memory", lambda size: True)
    for hook in (None, lambda out: out):
        torch.manual_seed(1)
        options = {"batch_size": 4, "transform_sampler_output": hook}
        if kind in ("nodes", "times"):
            options["time_attr"] = "time" if kind == "times" else None
            seeds = ("a", links[0]) if is_typed else links[0]
            loader = NeighborLoader(data, [2, 2], seeds, **options)
        else:
            given = (("b", "to", "a"), links) if is_typed else links
            options |= {"neg_sampling": kind, "disjoint": True}
            loader = LinkNeighborLoader(data, [2, 2], given, **options)
        runs.append([contents(batch) for batch in loader])
    assert runs[0] == runs[1]
    assert len(assembled) == 3


def test_sorted_edges_keep_their_ids(site):
    data = heterogeneous().sort(sort_by_row=False).to(site.home)
    options = {"batch_size": 4, "is_sorted": True, "disjoint": True}
    for batch in NeighborLoader(data, [2, 2], "a", **options):
        assert contents(batch)
        for (source, name, target), store in batch.edge_items():
            ends = batch[source].n_id[store.edge_index[0]], batch[target].n_id[store.edge_index[1]]
            given = data[source, name, target].edge_index
            assert torch.equal(torch.stack(ends), given[:, store.e_id])
    assert site.calls("sample neighbors")


def test_a_mini_batch_has_stores_of_its_own(host):
    data = heterogeneous()
    before, batch = contents(data), next(iter(NeighborLoader(data, [2], "a")))
    for store in batch.stores:
        assert store._parent() is batch and "_cached_attr" not in vars(store)
        store.mark = 1
    assert contents(data) == before and all(store._parent() is data for store in data.stores)
    assert host.calls("sample neighbors") == 1


def test_a_sampler_may_be_given_fewer_edges(host):
    loader = NeighborLoader(heterogeneous(), [-1], "a", batch_size=30)
    before, sampler = next(iter(loader)), loader.node_sampler
    sampler.row_dict["a__to__a"] = sampler.row_dict["a__to__a"][:0]
    sampler.colptr_dict["a__to__a"].zero_()
    after = next(iter(loader))
    assert after["a", "a"].num_edges == 0
    assert after["b", "a"].e_id.tolist() == before["b", "a"].e_id.tolist()


def test_a_type_that_is_added_later_is_left_to_the_filters(host):
    data = heterogeneous()
    batches = iter(NeighborLoader(data, [2], "a"))
    assert "new" not in next(batches).node_types
    data["new"].x = torch.ones(4, 2)
    assert next(batches)["new"].x.shape == (0, 2)

"""Without a GPU, a stand-in for CUDA's runtime keeps the list of pinned addresses."""

import numpy as np
import pytest
import torch
from torch_geometric.loader import NeighborLoader

from adaptive_gnn.sampling import pinned
from tests.support.loader_graphs import star
from tests.support.simulated_pinning import simulated_pinning
from tests.support.threads import in_threads


@pytest.fixture
def runtime():
    with simulated_pinning() as fake:
        yield fake


@pytest.fixture
def view(request, device):
    if device == "cpu":
        request.getfixturevalue("runtime")
    where = torch.empty(0, device=device).device
    return lambda tensor: pinned.device_view(tensor, where)


def test_pinning_is_in_place_and_ends_with_the_last_view(view, device):
    rows = torch.arange(2.0**20).view(-1, 8).bfloat16()[3:, 1::2]
    views = [view(rows) for _ in range(2)]
    rows[5] = -1
    assert rows.is_pinned()
    assert all(v.device.type == device and torch.equal(v.clone().cpu(), rows) for v in views)
    views.clear()
    assert not rows.is_pinned()


def test_a_slice_of_a_pinned_array_keeps_it_pinned(view):
    table = np.arange(2.0**16).reshape(-1, 8)
    whole, column = torch.from_numpy(table), torch.from_numpy(table[:, 3])
    views = [view(whole), view(column)]
    del views[0]
    assert column.is_pinned()
    assert torch.equal(views.pop().clone().cpu(), column)
    assert not whole.is_pinned()


def test_threads_pin_and_release_the_same_memory(view, device):
    rows = torch.arange(2.0**12)

    def work(_):
        for _ in range(30):
            seen = view(rows)
            assert rows.is_pinned() and seen[7].item() == 7
            del seen

    in_threads(work, device)
    assert not rows.is_pinned()


def test_memory_that_is_pinned_in_part_is_refused(view):
    table = np.arange(2.0**16)
    views = [view(torch.from_numpy(table[2**14 : 2**15]))]
    for overlapping in (table, table[2**14 :], table[2**14 + 1 :]):
        with pytest.raises(pinned.CannotPin, match="only a part"):
            view(torch.from_numpy(overlapping))
    assert views.pop()[1].item() == 2**14 + 1


def test_memory_that_others_pinned_in_part_is_refused(runtime):
    rows = torch.ones(64)
    runtime.hostRegister(rows.data_ptr(), 8, 0)
    with pytest.raises(pinned.CannotPin, match="only a part"):
        pinned.device_view(rows, rows.device)


def test_edges_that_a_new_loader_moves_are_unpinned(host, runtime):
    data = star(9)
    views = [pinned.device_view(data.edge_index, data.edge_index.device)]
    assert len(runtime.sizes) == len(views)
    NeighborLoader(data, [1], is_sorted=True, num_workers=1)
    assert data.edge_index.is_shared()
    assert not runtime.sizes

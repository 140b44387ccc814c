"""Farthest points, voxels and pairs."""

import pytest
import torch

from adaptive_gnn import geometry
from tests.support.clouds import awkward, batch_of, farthest_first


@pytest.mark.parametrize(
    ("kind", "dims", "dtype", "sizes", "ratio"),
    [
        ("far", 3, torch.float32, [200, 0, 1, 10], 0.3),
        ("repeated", 3, torch.float32, [12], 1.0),
        ("plain", 3, torch.float64, [3300, 9], 0.002),
        ("plain", 11, torch.float32, [150, 20], 0.1),
    ],
)
def test_farthest_points(backend, kind, dims, dtype, sizes, ratio):
    x, batch = awkward(kind, sum(sizes), dims, dtype), batch_of(sizes)
    expected, begin = [], 0
    for size in filter(None, sizes):
        count = int((torch.tensor(float(size)) * ratio).ceil())
        expected += [begin + pick for pick in farthest_first(x[begin : begin + size], count)]
        begin += size
    assert geometry.fps(x.to(backend), batch.to(backend), ratio, False).tolist() == expected


def test_random_starts_follow_the_seed_and_reach_every_point(device):
    x, batch = torch.randn(800, 3, device=device), batch_of([4] * 200).to(device)
    torch.manual_seed(3)
    picks = geometry.fps(x, batch, 0.25)
    assert (picks // 4).tolist() == list(range(200)) and (picks % 4).bincount().min() > 25
    torch.manual_seed(3)
    assert torch.equal(geometry.fps(x, batch, 0.25), picks)


def test_voxels(device):
    pos = torch.tensor([[0.0, 0], [11, 9], [2, 8], [4, 4], [5, 0]], device=device)
    size = pos.new_tensor([5, 5])
    assert geometry.grid_cluster(pos, size).tolist() == [0, 5, 3, 0, 1]
    assert geometry.grid_cluster(pos, size, -size, 4 * size).tolist() == [7, 15, 13, 7, 8]


@pytest.mark.parametrize("is_weighted", [False, True])
def test_matching_is_maximal(backend, is_weighted):
    half = torch.randint(90, (2, 150))
    row, col = torch.cat([half, half.flip(0)], 1)
    weight = torch.rand(150).repeat(2).to(backend) if is_weighted else None
    clusters = geometry.graclus_cluster(row.to(backend), col.to(backend), weight, 93).cpu()
    sizes, nodes = clusters.bincount(minlength=93)[clusters], torch.arange(93)
    assert sizes.max() == 2 and (clusters <= nodes).all() and (clusters[clusters] == clusters).all()
    assert set(row[(clusters[row] == clusters[col]) & (row != col)].tolist()) == set(
        nodes[sizes == 2].tolist()
    )
    assert not ((sizes[row] == 1) & (sizes[col] == 1) & (row != col)).any()


def test_matching_takes_the_heaviest_edge(backend):
    row, col = torch.tensor([[3, 0, 1, 1, 2, 2], [2, 1, 0, 2, 1, 3]], device=backend)
    weight = row.new_tensor([5, 5, 5, 1, 1, 5])
    for _ in range(5):
        assert geometry.graclus_cluster(row, col, weight).tolist() == [0, 0, 2, 2]


def test_bad_input(device):
    x, ids = torch.randn(6, 2, device=device), torch.arange(6, device=device)
    for call, message in (
        (lambda: geometry.fps(x, ratio=1.5), "at most 1, got 1.5"),
        (lambda: geometry.fps(x, ratio=0.0), "above 0"),
        (lambda: geometry.fps(x / 0), "finite"),
        (lambda: geometry.fps(x, ids.flip(0)), "sorted"),
        (lambda: geometry.grid_cluster(x, x.new_ones(3)), "2 entries"),
        (lambda: geometry.grid_cluster(x, x.new_zeros(2)), "positive"),
        (lambda: geometry.grid_cluster(x * torch.nan, x.new_ones(2)), "finite"),
        (lambda: geometry.grid_cluster(x, x.new_full((2,), 1e-12)), "64 bits"),
        (lambda: geometry.graclus_cluster(ids, ids + 1, None, 6), "the id 6"),
        (lambda: geometry.graclus_cluster(ids, ids, x), "weight must"),
    ):
        with pytest.raises(ValueError, match=message):
            call()

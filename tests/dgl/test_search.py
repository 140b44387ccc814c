"""DGL's graphs of points and its farthest points, against stock DGL."""

import pytest
import torch

import adaptive_gnn as ag
from tests.support.clouds import all_pairs, awkward
from tests.support.patched_dgl import dgl


def knn(*args):
    return dgl.transforms.functional.knn(*args)


CALLS = {
    "knn": lambda x: dgl.knn_graph(x, 4),
    "batched": lambda x: dgl.nn.KNNGraph(4)(x.view(3, 20, 3), exclude_self=True),
    "tree": lambda x: dgl.knn_graph(x, 4, "kd-tree", "cosine"),
    "segments": lambda x: dgl.segmented_knn_graph(x, 4, [15, 45], dist="cosine"),
    "short segment": lambda x: dgl.nn.SegmentedKNNGraph(9)(x, [5, 55]),
    "queries": lambda x: knn(2, x, [30, 30], x[:9] + 1, torch.tensor([9, 0]), "kd-tree"),
    "radius": lambda x: dgl.nn.RadiusGraph(0.9, self_loop=True)(x.float()),
    "closed radius": lambda x: dgl.radius_graph(x.mul(2).round().float(), 2**0.5),
    "farthest": lambda x: dgl.geometry.farthest_point_sampler(x.view(2, 30, 3), 7, 4),
}


def contents(result):
    if isinstance(result, torch.Tensor):
        return [result]
    return [*result.edges(), result.batch_num_nodes(), result.batch_num_edges()]


@pytest.mark.filterwarnings("ignore:.*points")
@pytest.mark.parametrize("name", CALLS)
def test_as_stock(place, name):
    x = torch.randn(60, 3, dtype=torch.float64)
    expected = contents(CALLS[name](x))
    ag.patch(strict=True)
    for ours, theirs in zip(contents(CALLS[name](x.to(place))), expected, strict=True):
        assert ours.device.type == place and ours.dtype == theirs.dtype
        assert torch.equal(ours.cpu(), theirs)
    assert ag.report().accelerated


def test_brute_force_gives_stocks_edges_but_nearest_first(place):
    x = torch.randn(60, 3, dtype=torch.float64)
    expected = dgl.knn_graph(x, 4, "bruteforce").edges()[0].view(60, 4)
    ag.patch(strict=True)
    found = dgl.knn_graph(x.to(place), 4, "bruteforce").edges()[0].view(60, 4).cpu()
    assert found.sort().values.equal(expected.sort().values) and ag.report().accelerated
    assert found[:, 0].equal(torch.arange(60))


def test_exact_far_from_the_origin_and_ready_for_messages(place):
    x = awkward("far", 400)
    src, dst = all_pairs(x, x, 3).flip(0)
    ag.patch()
    g = dgl.knn_graph(x.to(place), 3)
    assert torch.equal(torch.stack(g.edges()).cpu(), torch.stack([src, dst]))
    torch.testing.assert_close(
        dgl.ops.copy_u_sum(g, x.to(place)).cpu(), x[src].view(-1, 3, 3).sum(1)
    )


def test_what_dgl_does_faster_stays_with_it():
    x = torch.rand(1, 400, 3)
    ag.patch()
    dgl.knn_graph(x, 4, "kd-tree")
    dgl.geometry.farthest_point_sampler(x, 8)
    dgl.knn_graph(torch.rand(64, 64), 4)
    assert (ag.report().accelerated, ag.report().fallbacks) == (0, 3)


def test_distances_have_gradients(place):
    def run(x):
        distances = dgl.radius_graph(x, 1.0, self_loop=True, get_distances=True)[1]
        return distances.cpu(), torch.autograd.grad(distances.sum(), x)[0].cpu()

    x = torch.randn(40, 3, requires_grad=True)
    expected = run(x)
    ag.patch(strict=True)
    torch.testing.assert_close(run(x.to(place)), expected)


def test_bad_input(place):
    x = torch.randn(10, 3, device=place)
    ag.patch(strict=True)
    with pytest.raises(dgl.DGLError, match="add up to the 10 points"):
        knn(2, x, [4, 600])
    with pytest.raises(dgl.DGLError, match="2 segments, but y has 1"):
        knn(2, x, [4, 6], x, [10])
    with pytest.raises(dgl.DGLError, match="cannot pick 11 of 10"):
        dgl.geometry.farthest_point_sampler(x[None], 11)
    with pytest.raises(ag.Unsupported, match="not finite"):
        dgl.knn_graph(x / 0, 2)

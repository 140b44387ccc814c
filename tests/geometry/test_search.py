"""Each route finds exactly the pairs that comparing all of them does, in the same order."""

import warnings

import pytest
import torch

import adaptive_gnn as ag
from adaptive_gnn import geometry
from adaptive_gnn.device import availability, devices
from adaptive_gnn.graph import records
from adaptive_gnn.graph.presumed import Presumed
from adaptive_gnn.planning import policy
from cupy_kernels import runtime
from cupy_kernels.errors import KernelError
from tests.conftest import GPU, forget_kernels
from tests.support.clouds import all_pairs, awkward, batch_of
from tests.support.threads import in_threads

ROUTES = [("cpu", "k-d tree"), ("emulator", "tiles"), ("emulator", "cells")]
ROUTES += [pytest.param("cuda", name, marks=GPU.marks) for name in ("tiles", "cells")]
each_route = pytest.mark.parametrize(("backend", "route"), ROUTES, indirect=True)


@pytest.fixture
def route(request, backend, monkeypatch):
    """The device. Every search that the test makes takes the route."""
    if request.param == "cells":
        monkeypatch.setattr(policy, "TILED_POINTS", 0)
    yield backend
    assert {name.removesuffix(" in tiers") for name in routes_taken()} == {request.param}


def routes_taken():
    return [row["schedule"] for row in ag.report().to_dict()["operators"]]


def assert_edges(found, expected):
    assert found.dtype == torch.int64 and found.is_contiguous()
    assert torch.equal(found.cpu(), expected)


@each_route
@pytest.mark.parametrize("kind", ["far", "repeated", "clustered", "outlier"])
def test_graphs(route, kind):
    x = awkward(kind, 150).to(route)
    assert_edges(geometry.knn_graph(x, 5), all_pairs(x, x, 6, loops="dropped").flip(0))
    found = geometry.radius_graph(x, 3.0, max_num_neighbors=9, flow="target_to_source")
    assert_edges(found, all_pairs(x, x, 9, 3.0, loops="skipped"))


@each_route
def test_clouds_of_many_sizes(route):
    batch_x, batch_y = batch_of([3, 0, 1100, 1, 40, 0]), batch_of([2, 4, 17, 0, 9, 1, 2])
    x, y = awkward("plain", len(batch_x)), awkward("plain", len(batch_y))
    given = [tensor.to(route) for tensor in (x, y, batch_x, batch_y.int())]
    found = geometry.knn(*given[:2], 7, *given[2:])
    assert_edges(found, all_pairs(x, y, 7, None, batch_x, batch_y))
    found = geometry.radius(*given[:2], 2.5, *given[2:])
    assert_edges(found, all_pairs(x, y, 32, 2.5, batch_x, batch_y))


@each_route
@pytest.mark.parametrize("is_padded", [True, False])
def test_more_neighbours_than_a_warp_holds(route, is_padded, monkeypatch):
    monkeypatch.setattr(policy, "pads_neighbours", lambda *_: is_padded)
    x, y = awkward("plain", 330, 2, torch.float64), awkward("plain", 5, 2, torch.float64)
    real = torch.float32 if devices.is_on_host(x.to(route)) else x.dtype  # Numba compiles each
    for limit in (128, 150, 2**40):
        assert_edges(geometry.knn(x.to(route), y.to(route), limit), all_pairs(x, y, limit))
        found = geometry.radius(x.to(route, real), y.to(route, real), 7.0, max_num_neighbors=limit)
        assert_edges(found, all_pairs(x, y, limit, 7.0))


def test_a_crowded_radius_is_searched_in_tiers(backend, monkeypatch):
    monkeypatch.setattr(policy, "TILED_POINTS", 0)
    monkeypatch.setattr(policy, "FIRST_TIER", 11)
    batch_x, batch_y = batch_of([5, 0, 700, 250]), batch_of([2, 1, 20, 9])
    x, y = awkward("plain", len(batch_x)), 1.5 * awkward("plain", len(batch_y))
    given = [tensor.to(backend) for tensor in (x, y, batch_x, batch_y)]
    found = geometry.radius(*given[:2], 6.0, *given[2:], 10)
    assert_edges(found, all_pairs(x, y, 10, 6.0, batch_x, batch_y))
    assert routes_taken()[0].endswith("in tiers")


@pytest.mark.parametrize(
    ("dims", "dtype"), [(1, torch.int32), (7, torch.float16), (37, torch.bfloat16)]
)
def test_widths_and_types(backend, dims, dtype):
    x, batch = awkward("plain", 140, dims).to(dtype), batch_of([100, 40])
    strided = x.to(backend).t().contiguous().t().squeeze(1)
    found = geometry.knn_graph(strided, 4, batch.to(backend), loop=True)
    assert_edges(found, all_pairs(x, x, 4, None, batch, batch).flip(0))


def test_wide_points_in_a_tree():
    x = awkward("plain", 1200, 13)
    assert_edges(geometry.knn(x, x[:40], 9), all_pairs(x, x[:40], 9))


def test_cosine(backend):
    x, y = torch.randn(60, 5, dtype=torch.float64), torch.randn(9, 5, dtype=torch.float64)
    x[7] = 0
    ranked = torch.cosine_similarity(y[:, None], x, dim=2).argsort(descending=True)
    scales = 10.0 ** torch.randint(-30, 30, (60, 1), dtype=torch.float64)
    found = geometry.knn((x * scales).float().to(backend), y.float().to(backend), 60, cosine=True)
    assert torch.equal(found[1].cpu(), ranked.flatten())


def test_nearest_and_interpolation(backend):
    batch_x, batch_y = batch_of([30, 20]), batch_of([6, 4])
    x, y = awkward("plain", 50), awkward("plain", 10)
    given = [tensor.to(backend) for tensor in (x, y, batch_x, batch_y)]
    assert torch.equal(
        geometry.nearest(*given).cpu(), all_pairs(y, x, 1, None, batch_y, batch_x)[1]
    )
    with pytest.raises(ValueError, match="20 points of x are in clouds that y does not have"):
        geometry.nearest(*given[:3], torch.zeros_like(given[3]))

    features = torch.randn(50, 4, device=backend, requires_grad=True)
    targets, sources = all_pairs(x, y, 3, None, batch_x, batch_y)
    weights = torch.zeros(10, 50)
    weights[targets, sources] = 1 / (y[targets] - x[sources]).square().sum(1).clamp(min=1e-16)
    weights = (weights / weights.sum(1, keepdim=True)).to(backend)
    found = geometry.knn_interpolate(features, *given)
    torch.testing.assert_close(found, weights @ features)
    torch.testing.assert_close(torch.autograd.grad(found.sum(), features)[0][:, 0], weights.sum(0))


def test_nothing_to_find(backend):
    x = torch.randn(5, 3, device=backend)
    searches = geometry.knn(x, x[:0], 2), geometry.knn(x[:0], x, 2), geometry.knn_graph(x, 0)
    for found in (*searches, geometry.radius(x, x, 0.0), geometry.knn_graph(x[:1], 3)):
        assert found.shape == (2, 0) and found.device == x.device


def test_a_large_cloud_among_small_ones_goes_to_cells(cuda_backend, monkeypatch):
    monkeypatch.setattr(policy, "TILED_POINTS", 50)
    for sizes, route in (([50, 3], "tiles"), ([2, 51], "cells")):
        x, batch = awkward("plain", 53), batch_of(sizes)
        ag.reset_report()
        found = geometry.knn_graph(x.to(cuda_backend), 2, batch.to(cuda_backend), loop=True)
        assert_edges(found, all_pairs(x, x, 2, None, batch, batch).flip(0))
        assert routes_taken() == [route]


def test_bad_input(backend):
    x, batch = torch.randn(40, 3, device=backend), batch_of([20, 20]).to(backend)
    ptr, search = batch.new_tensor, torch.ops.adaptive_gnn_geometry.neighbours
    for call, message in (
        (lambda: geometry.knn_graph(x.index_fill(0, batch[-1:], torch.nan), 2), "point 1 is .nan"),
        (lambda: geometry.radius(x, x[:2] / 0, 1.0), "y must be finite"),
        (lambda: geometry.knn_graph(x / 0, 2, cosine=True), "x must be finite"),
        (lambda: geometry.knn_graph(x, 2, batch.flip(0)), "sorted, but 0 follows 1"),
        (lambda: geometry.knn(x, x, 2, batch, batch - 1), "batch of y must not be negative"),
        (lambda: geometry.knn(x, x, 2, batch), "y needs a batch too"),
        (lambda: geometry.knn_graph(x, 2, batch[1:]), "fits the 40 points"),
        (lambda: geometry.knn(x, x[:, :2], 2), "got 3 and 2"),
        (lambda: geometry.knn(x, x, -1), "k must not be negative"),
        (lambda: geometry.radius_graph(x, float("nan")), "r must be"),
        (lambda: geometry.radius_graph(x, 1.0, flow="up"), "flow must be"),
        (lambda: search(x, x, ptr([0, 99]), ptr([0, 40]), 2, None, are_offsets=True), "to 40"),
        (lambda: search(x, x, ptr([0, 40]), ptr([0, 50, 40]), 2, 1.0, are_offsets=True), "of y"),
    ):
        with pytest.raises(ValueError, match=message):
            call()
    assert_edges(geometry.knn(x, x, 1, batch * 2**60, batch * 2**60), all_pairs(x, x, 1))


def test_edges_arrive_known_and_edits_are_seen(cuda_backend, monkeypatch):
    x = awkward("plain", 60)
    x[-2:] = torch.tensor([[50.0], [90.0]])
    edges = geometry.radius_graph(x.to(cuda_backend), 4.0)
    with monkeypatch.context() as patch:
        patch.setattr(records, "survey", None)
        assert list(records.glanced(edges).bounds) == (edges.amax(1) + 1).tolist()
        graph = Presumed(edges, 58, 58, False).confirmed()
    assert graph.dst.ascending and not graph.src.ascending
    assert torch.equal(torch.stack([graph.src.values, graph.dst.values]), edges.int())

    edges = geometry.radius_graph(x.to(cuda_backend), 4.0)
    edges.data[0, 0] = 59
    assert Presumed(edges, 60, 60, False).confirmed().src.values[0] == 59


def test_a_kernel_that_fails_gives_one_warning(cuda_backend, monkeypatch):
    def fail(*_):
        raise KernelError("it does not compile", "")

    x = awkward("plain", 30).to(cuda_backend)
    forget_kernels()
    monkeypatch.setattr(runtime, "load", fail)
    monkeypatch.setattr(availability, "_warned", {})
    monkeypatch.setattr(availability, "_to_warn_of", None)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        found, picks = geometry.knn(x, x, 3), geometry.fps(x)
    assert_edges(found, all_pairs(x, x, 3))
    assert found.device == picks.device == x.device
    assert len(caught) == 1 and ag.report().fallbacks == 2
    with ag.patch(strict=True), pytest.raises(KernelError):
        geometry.knn(x, x, 3)


def test_recorded_and_transformed_calls(device):
    def spread(x):
        source, target = geometry.knn_graph(x, 3, None, True)
        return (x[source] - x[target]).square().sum()

    x = torch.randn(20, 3, device=device, requires_grad=True)
    (expected,) = torch.autograd.grad(spread(x), x)
    torch.testing.assert_close(torch.func.grad(spread)(x), expected)
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        compiled = torch.compile(spread, fullgraph=True, backend="aot_eager")
        torch.testing.assert_close(torch.autograd.grad(compiled(x), x)[0], expected)
    assert torch.equal(torch.jit.script(geometry.knn_graph)(x, 3), geometry.knn_graph(x, 3))


@pytest.mark.gpu
@pytest.mark.parametrize("kind", ["far", "repeated", "clustered", "outlier"])
def test_large_clouds_on_streams_of_their_own(kind):
    x = awkward(kind, 200_000)
    expected = geometry.knn_graph(x, 16), geometry.radius_graph(x, 0.25)

    def search(_):
        assert_edges(geometry.knn_graph(x.cuda(), 16), expected[0])
        assert_edges(geometry.radius_graph(x.cuda(), 0.25), expected[1])

    in_threads(search, "cuda")

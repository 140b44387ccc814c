"""Programs keep integers, booleans and float64 exact, whichever passes run."""

from collections import defaultdict
from fractions import Fraction

import pytest
import torch

import adaptive_gnn as ag
from adaptive_gnn.sampling import ProgramSampler
from adaptive_gnn.sampling.programs.plan import PASSES
from tests.support.sampling import NODES, lumpy_edges, lumpy_graph

ROUTES = [(PASSES, "constants"), ((), "constants"), (PASSES, "parameters")]
STEPS = torch.arange(900) * 37 % 101
VALUES = {
    "seconds": (1_700_000_000 + STEPS).int(),
    "top of int64": 2**63 - 1 - STEPS,
    "bottom of int64": -(2**63) + STEPS,
    "bytes": (150 + STEPS).to(torch.uint8),
    "bool": STEPS % 3 > 0,
    "float64": 2.0**40 + STEPS.double() / 4,
    "features": torch.stack([2**53 + STEPS, -(2**53) - STEPS], 1),
}
PLAIN = {"sum": lambda t: t.sum(0), "max": lambda t: t.amax(0), "min": lambda t: t.amin(0)}


def blocks_of(program, device, passes=PASSES, inputs="constants", **given):
    kind = type("Sampler", (ProgramSampler,), {"_passes": passes})
    given = {inputs: {name: tensor.to(device) for name, tensor in given.items()}}
    seeds = torch.tensor([0, 1, 59, 2, 3, 4], device=device)
    return [block for (block,) in kind(lumpy_graph(device), seeds, program, [1], 3, **given)]


def groups_of(block, per):
    """The places of the block's edges that are reduced together."""
    src, dst = block.edge_index.tolist()
    groups = defaultdict(list)
    for place, key in enumerate({"src": src, "dst": dst, "layer": [0] * len(src)}[per]):
        groups[key].append(place)
    assert groups
    return groups.values()


@pytest.mark.parametrize("start", [1_700_000_000, 1_700_000_000 * 10**9, -(2**63), 2**63 - 8])
def test_only_the_latest_edge_has_the_latest_time(backend, start):
    def latest(A, frontier, size, times):
        sub = A[:, frontier]
        t = sub.edges(times)
        return t[t == t.max("dst")]

    ids = torch.arange(8, device=backend)
    g = ag.Graph.from_edges(ids, ids * 0)
    ((block,),) = ProgramSampler(g, ids[:1], latest, [1], constants={"times": start + ids})
    assert block.edge_ids.tolist() == [7] and block.weights.tolist() == [start + 7]


@pytest.mark.parametrize("per", ["src", "dst", "layer"])
@pytest.mark.parametrize("name", VALUES)
def test_reductions_equal_pytorchs_in_value_and_type(device, name, per):
    for how, plain in PLAIN.items():

        def program(A, frontier, size, t, how=how):
            sub = A[:, frontier]
            return sub.edges(getattr(sub.edges(t), how)(per))

        for route in ROUTES:
            for block in blocks_of(program, device, *route, t=VALUES[name]):
                values = VALUES[name][block.edge_ids.cpu()]
                expected = torch.empty(values.shape, dtype=plain(values).dtype)
                for places in groups_of(block, per):
                    expected[places] = plain(values[places])
                torch.testing.assert_close(block.weights.cpu(), expected, rtol=0, atol=0)


@pytest.mark.parametrize("name", ["seconds", "top of int64", "bool"])
def test_a_mean_of_integers_neither_overflows_nor_rounds_to_float32(device, name):
    def program(A, frontier, size, t):
        sub = A[:, frontier]
        return sub.edges(sub.edges(t).mean("dst"))

    for block in blocks_of(program, device, t=VALUES[name]):
        assert block.weights.dtype == (torch.float32 if name == "bool" else torch.float64)
        for places in groups_of(block, "dst"):
            values = VALUES[name][block.edge_ids.cpu()[places]].tolist()
            exact, tolerance = Fraction(sum(values), len(values)), 1e-7 if name == "bool" else 1e-13
            assert float(block.weights[places[0]]) == pytest.approx(float(exact), rel=tolerance)


@pytest.mark.parametrize("route", ROUTES)
def test_counts_are_integers(backend, route):
    def program(A, frontier, size):
        sub = A[:, frontier]
        return 2**60 + 1000 * sub.count("src") + sub.count("dst")

    for block in blocks_of(program, backend, *route):
        src, dst = block.edge_index
        assert torch.equal(block.weights, 2**60 + 1000 * src.bincount()[src] + dst.bincount()[dst])


@pytest.mark.parametrize("route", ROUTES)
def test_arithmetic_between_nodes_and_edges_is_exact(device, route):
    def program(A, frontier, size, t, x):
        sub = A[:, frontier]
        gaps = (sub.edges(t) - sub.src(x[:, 0])).max("dst")
        mixed = sub.src(x).dot(sub.dst(x) * 0 + 1) - sub.dst(x) @ (x[0] * 0 + 1)
        return torch.where(sub.edges(t) > 2**62 + 50, gaps, mixed.clamp(min=-20))

    t, x = 2**62 + STEPS, 2**61 + torch.arange(2 * NODES).view(-1, 2)
    for block in blocks_of(program, device, *route, t=t, x=x):
        ids = block.edge_ids.cpu()
        u, v = (ends[ids] for ends in lumpy_edges())
        gaps = torch.stack([(t[ids] - x[u, 0])[v == node].max() for node in v])
        mixed = (x[u].sum(1) - x[v].sum(1)).clamp(min=-20)
        assert torch.equal(block.weights.cpu(), torch.where(STEPS[ids] > 50, gaps, mixed))


def test_integer_probabilities_give_float32_weights(device):
    def program(A, frontier, size):
        sub = A[:, frontier]
        picked = sub.select_layer(-1, sub.count("src"))
        return picked * picked.importance() * sub.count("dst") ** -1

    for block in blocks_of(program, device):
        dst = block.edge_index[1]
        torch.testing.assert_close(block.weights, 1 / dst.bincount()[dst])


@pytest.mark.parametrize("name", ["softplus", "leaky_relu"])
def test_activations_take_a_count(device, name):
    def program(A, frontier, size):
        sub = A[:, frontier]
        return sub * getattr(3 - sub.count("dst"), name)()

    for block in blocks_of(program, device):
        dst = block.edge_index[1]
        expected = getattr(torch.nn.functional, name)(3.0 - dst.bincount()[dst])
        torch.testing.assert_close(block.weights, expected)


def test_a_reduction_refuses_what_it_would_round():
    with pytest.raises(TypeError, match="integers that fit int64"):
        blocks_of(lambda A, f, n, t: A.edges(t).max("dst"), "cpu", t=STEPS * 1j)

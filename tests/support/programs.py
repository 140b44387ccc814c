"""Sampler programs and checks for their tests."""

import torch

from adaptive_gnn.sampling import ProgramSampler
from adaptive_gnn.sampling.algorithms.layers import PROGRAMS
from adaptive_gnn.sampling.programs.plan import PASSES
from tests.support.sampling import NODES, lumpy_graph, lumpy_weights


def wasteful(A, frontier, size, *, x, bias):
    """Has something for each pass, and selects three times."""
    sub = A[:, frontier]
    sub.select_layer(size, (sub * 3).sum("src"))
    closeness = (sub.src(x).dot(sub.dst(x)) + sub.edges(bias)).sigmoid()
    first = (sub * closeness).select_neighbors(3 * size, probs=sub.exp() * sub.src(x[:, 0].abs()))
    second = first[first.random() < 0.8]
    third = second.select_layer(size, (second * second.random("dst")).sum("src") + 1, replace=True)
    return third * third.importance() + (sub * sub.random("src")).max("dst") + sub.exp()


NAMES = [*PROGRAMS, "wasteful"]


def inputs_of(name, device):
    generator = torch.Generator().manual_seed(5)
    shapes = {
        "as-gcn": {"x": (NODES, 4), "w": (4,)},
        "pass": {"x": (NODES, 4), "w": (4, 4), "a": (2,)},
        "wasteful": {"x": (NODES, 4), "bias": (900,)},
    }
    pairs = shapes.get(name, {}).items()
    return {key: torch.randn(shape, generator=generator).to(device) for key, shape in pairs}


def sampler_of(name, device, passes=PASSES, inputs="constants", graph=None, **options):
    """Two layers. Its mini-batches have repeated and isolated seeds, and the last is short."""
    kind = type("Sampler", (ProgramSampler,), {"_passes": passes})
    seeds = torch.tensor([0, 5, 5, 59, 3, 58, 57, 56, 7, 9, 11, 13, 2], device=device)
    options = {"weights": lumpy_weights(device), inputs: inputs_of(name, device)} | options
    program = wasteful if name == "wasteful" else name
    return kind(graph or lumpy_graph(device), seeds, program, [3, 4], 4, seed=1, **options)


def assert_same_blocks(got, expected):
    pairs = [pair for both in zip(got, expected, strict=True) for pair in zip(*both, strict=True)]
    assert sum(len(block.edge_ids) for block, _ in pairs) > 0
    for block, other in pairs:
        assert block.num_dst == other.num_dst
        for field in ("node_ids", "edge_index", "edge_ids"):
            assert getattr(block, field).tolist() == getattr(other, field).tolist()
        torch.testing.assert_close(block.weights.cpu(), other.weights.cpu(), rtol=1e-4, atol=1e-30)


def assert_unbiased(estimates, truth):
    """Each column's mean lies within 4.5 standard errors of the truth."""
    estimates, truth = estimates.double().cpu(), truth.double().cpu()
    errors = estimates.std(0) / len(estimates) ** 0.5
    assert (errors <= 0.05 * truth.abs().max()).all(), "too noisy to show a bias"
    assert ((estimates.mean(0) - truth).abs() <= 4.5 * errors + 1e-6).all(), estimates.mean(0)

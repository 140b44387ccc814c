"""The ways to draw, which of them serve a problem, and the one place where one is chosen.

Alias tables and inverse transform suit weights that are used often, and resolve a probability to
about 2⁻³¹. Rejection, with replacement, and a reservoir, without or for skewed weights, need only
each row's largest. The first three redraw for a time bounded by the degree and then finish with a
reservoir, so a weight of 1e-30 is still drawn once the larger ones are taken.
"""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from adaptive_gnn.device import devices
from adaptive_gnn.planning import sampling_policy as policy
from adaptive_gnn.sampling.adjacency import Adjacency
from adaptive_gnn.sampling.randomness import Key
from adaptive_gnn.sampling.weights import WeightProfile, Weights
from cupy_kernels.schedule import BLOCK_THREADS

if TYPE_CHECKING:
    from adaptive_gnn.sampling.selection.choice import Selector

WEIGHTED_ALGORITHMS = ("alias", "inverse", "rejection", "reservoir")
LANES = {"thread": 1, "warp": 32, "block": BLOCK_THREADS}
PINNED_ALGORITHM = "alias"


class Method(NamedTuple):
    """A way to draw. All give one distribution, and the granularity keeps even the sample."""

    algorithm: str
    """``floyd`` for uniform draws, with replacement too; else one of ``WEIGHTED_ALGORITHMS``."""
    granularity: str = "thread"
    """What serves one frontier entry: a key of ``LANES``."""


class Problem(NamedTuple):
    """What the host knows of a call."""

    on_host: bool
    walk: bool
    replace: bool
    fanout: int
    """-1 for all edges, or where it differs between entries."""
    entries: int
    """A bound on the frontier entries, or steps of all walkers, in this call."""
    num_rows: int
    num_edges: int
    max_degree: int
    weighted: bool
    has_buckets: bool
    uses: int
    """The calls over which the building of tables is spread."""
    pinned: bool
    profile: WeightProfile | None = None
    """None on the host, and where the weights are not known yet."""
    device: int = -1


def describe(
    adjacency: Adjacency,
    weights: Weights | None,
    key: Key,
    entries: int,
    fanout: int = 1,
    replace: bool = True,
    walk: bool = False,
) -> Problem:
    if weights is not None and weights.adjacency is not adjacency:
        raise ValueError("the weights were prepared for other neighbour lists")
    sizes = adjacency.num_rows, adjacency.num_edges, adjacency.max_degree
    tables = (False, False, 1) if weights is None else (True, weights.has_buckets, weights.uses)
    on_host = devices.is_on_host(adjacency.offsets)
    profile = None if weights is None or on_host else weights.profile
    rest = key.pinned, profile, adjacency.offsets.get_device()
    return Problem(on_host, walk, replace, fanout, entries, *sizes, *tables, *rest)


def valid_methods(problem: Problem) -> list[Method]:
    algorithms = WEIGHTED_ALGORITHMS if problem.weighted else ("floyd",)
    granularities = ["thread"] if problem.on_host or problem.walk else list(LANES)
    return [Method(algorithm, team) for algorithm in algorithms for team in granularities]


def _algorithm(problem: Problem) -> str:
    if not problem.weighted:
        return "floyd"
    if problem.pinned:
        return PINNED_ALGORITHM
    sizes = problem.entries, problem.uses, problem.num_rows
    if problem.has_buckets or policy.alias_tables_pay(*sizes):
        return "alias"
    return "rejection" if problem.replace else "reservoir"


def _granularity(problem: Problem, algorithm: str) -> str:
    if problem.on_host or problem.walk:
        return "thread"
    if problem.fanout < 0 or algorithm == "reservoir":
        sizes = problem.entries, problem.num_rows, problem.num_edges, problem.max_degree
        return "block" if policy.block_scans_row(*sizes) else "warp"
    if policy.warp_draws_row(problem.fanout) or (problem.weighted and not problem.replace):
        return "warp"
    return "thread"


def by_rule(problem: Problem) -> Method:
    algorithm = _algorithm(problem)
    return Method(algorithm, _granularity(problem, algorithm))


@cache
def selector_for(device: int) -> Selector | None:
    from adaptive_gnn.sampling.selection import choice

    return choice.for_gpu(devices.describe(device))


def choose_method(problem: Problem, forced: Method | None = None) -> Method:
    """By the shipped model, else by the rule. A pinned problem keeps ``PINNED_ALGORITHM``."""
    if forced is None:
        selector = None if problem.on_host else selector_for(problem.device)
        return (selector and selector.choose(problem)) or by_rule(problem)
    if forced not in (valid := valid_methods(problem)):
        raise ValueError(f"{forced} cannot serve this call; these can: {valid}")
    return forced

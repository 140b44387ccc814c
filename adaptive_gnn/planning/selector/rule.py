"""A short rule for the schedule, for where no model answers."""

from __future__ import annotations

from adaptive_gnn.planning.selector.problem import Problem
from cupy_kernels.schedule import Schedule, power_of_two, vector_length

EDGES_WORTH_PREPARING = 2**21
_WORK_WORTH_SORTING = 2**27
_HUGE = 2**25
_LARGE_INPUT_BYTES = 240 * 2**20
_THREADS_THAT_FILL_A_GPU = 2**19


def _group(threads: float, limit: int) -> int:
    """Grouping saves each thread's set-up, as long as enough threads remain."""
    return power_of_two(threads / _THREADS_THAT_FILL_A_GPU / 2, limit)


def _per_edge(problem: Problem, vector: int) -> Schedule:
    computation, heads, depth = problem[:3]
    lanes, split = power_of_two(heads * depth / vector, 32), 1
    if computation.reduce == "dot":
        lanes = power_of_two(depth / vector / 2, 8)
        split = power_of_two(heads, 32 // lanes)
    unroll = 4 if vector == 1 else 2
    group = _group(problem.num_edges / unroll * lanes * split, 8)
    return Schedule("edge", lanes, split, unroll=unroll, group=group)


def _per_row(problem: Problem, lanes: int, packs_per_row: int) -> Schedule:
    computation, edges = problem.computation, problem.num_edges
    degree, is_huge = edges / problem.num_rows, edges >= _HUGE
    scattered = computation.reads("edge") and not problem.in_order
    is_light = computation.reduce in ("sum", "mean") and len(computation.inputs) <= 2
    packs = 1
    if is_huge and not scattered and lanes > 8:
        lanes = 8  # a slice of the input that L2 can hold
    elif is_light and not is_huge and lanes >= 16:
        lanes, packs = (lanes if packs_per_row >= 64 and degree < 4 else min(lanes // 2, 16)), 2

    # Rows are shared where they are long, few or narrow, or where reads are scattered.
    wanted = max(
        degree / (128 if problem.reused else 32), min(degree / 16, 2**16 / problem.num_rows)
    )
    if lanes <= 4:
        wanted = degree / 2 if scattered else min(degree / 3, max(degree / 64, 4))
    split = power_of_two(wanted, 32 // lanes)
    chunk = max(power_of_two(edges / 2**14.75, 1024), 64)
    group = _group(problem.num_rows * lanes, 4) if degree < 4 else 1
    # Sorting all rows by length balances best, but costs locality once the input exceeds L2.
    window = 2**16 if degree > 48 else 2**30
    if is_huge or problem.num_cols * packs_per_row * 16 > _LARGE_INPUT_BYTES:
        window = 2**12
    window *= problem.reused and not problem.is_grouped
    return Schedule("row", lanes, split, packs, group=group, chunk=chunk, window=window)


def choose(problem: Problem) -> Schedule:
    computation, heads, depth = problem[:3]
    vector = vector_length(computation, depth, 16)
    if computation.per_edge:
        return _per_edge(problem, vector)
    if problem.num_edges >= EDGES_WORTH_PREPARING:
        problem = problem._replace(reused=True)
    lanes = power_of_two(heads * depth / vector, 32)
    if (
        problem.reused
        or problem.is_sorted
        or computation.reduce in ("max", "min")
        or problem.num_edges * heads * depth >= _WORK_WORTH_SORTING
    ):
        return _per_row(problem, lanes, heads * depth // vector)
    return Schedule("edge", lanes)

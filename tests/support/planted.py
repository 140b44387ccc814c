"""Made-up costs with a known best schedule, to test the machinery that learns from timings."""

import math

import torch

from adaptive_gnn.device.devices import Gpu
from adaptive_gnn.graph.profile import Profile
from adaptive_gnn.ir.lowering import lower
from adaptive_gnn.planning.selector import rule
from adaptive_gnn.planning.selector.menu import menu_for
from adaptive_gnn.planning.selector.problem import Problem
from adaptive_gnn.tools.tuning.subjects import draw_subject, operators_of
from adaptive_gnn.tools.tuning.timings import Measurement

GPU = Gpu("Test GPU", 90, 100, 2**25)


def problem(edges=2**21, degree=16, width=64, reused=True, op=None, hub=1000):
    lowered = lower(op or operators_of("sum", (width,), torch.float32)[0])
    nodes, per_edge = max(int(edges / degree), 1), lowered.computation.per_edge
    profile = Profile(hub, 1.0, 0.0, 0.1, 0.5, 0.5) if reused and not per_edge else None
    reused = reused or per_edge
    return Problem(*lowered, nodes, nodes, edges, False, False, reused, reused, profile)


def random_problem(rng):
    edges, degree = int(10 ** rng.uniform(3, 8)), 10 ** rng.uniform(0.2, 2.5)
    return problem(edges, degree, reused=rng.random() < 0.6, op=draw_subject(rng).op)


def cost(problem, schedule):
    """Long rows want two threads, large graphs want grouping, and small new ones no sorting."""
    split = 2 if problem.num_edges > 16 * problem.num_rows else 1
    group = 4 if problem.num_edges > 2**18 else 1
    misfit = abs(math.log2(schedule.split / split)) + abs(math.log2(schedule.group / group))
    if problem.kind == "once":
        misfit += 3 * ((schedule.form == "row") != (problem.num_edges > 2**18))
    return 1e-5 * (1 + 0.25 * misfit)


def measurement(problem, rng, family="uniform", gpu=GPU):
    cells = list(menu_for(problem).cells)
    tried = [rule.choose(problem), *rng.sample(cells, min(len(cells), 40))]
    seconds = {schedule: cost(problem, schedule) for schedule in tried}
    roles = {"best": min(seconds, key=seconds.get)}
    return Measurement(gpu, {"torch": "0"}, family, family, "sum", problem, seconds, [], roles)


class Stopwatch:
    """Runs what it is given, and answers with made-up times."""

    def __init__(self, device):
        self.device, self.seconds = torch.device(device), 1e-2

    def on_device(self, run, calls):
        return self.end_to_end(run)

    def end_to_end(self, run):
        run()
        return self.seconds

    def free_bytes(self):
        return 2**28

"""Made-up costs with a known best sampling method, to test what learns from timings."""

from adaptive_gnn.sampling.methods import Problem, valid_methods
from adaptive_gnn.sampling.weights import WeightProfile
from benchmarks.sampling.timings import Measurement
from tests.support.planted import GPU

EVEN, SKEWED = WeightProfile(1.0, 0.5, 2.0), WeightProfile(1.0, 4.0, 64.0)


def problem(entries=1000, profile=EVEN, walk=False, edges=2**20, **changes):
    sizes = entries, edges // 16, edges, 500
    plain = Problem(False, walk, walk, 1 if walk else 10, *sizes, bool(profile), False, 1, False)
    return plain._replace(profile=profile, **changes)


def measurement(rng, number):
    """Few entries want a block, and many a thread. Inverse transform draws fastest but needs a
    table. Of the others, rejection wins on even weights and the reservoir on skewed ones."""
    profile = rng.choice([None, EVEN, SKEWED])
    entries, walk = int(10 ** rng.uniform(1, 6)), bool(profile) and rng.random() < 0.3
    posed = problem(entries, profile, walk, edges=int(10 ** rng.uniform(4, 8)))
    team = "block" if entries < 3000 else "thread"
    costs = {"floyd": 1, "inverse": 1, "alias": 2, "reservoir": 3}
    costs["rejection"] = 2 if profile == EVEN else 5
    drawing = {
        method: 1e-5 * costs[method.algorithm] * (1 if method.granularity == team else 1.5)
        for method in valid_methods(posed)
    }
    building = {"alias": 2e-4, "inverse": 1e-4} if profile else {}
    family, weights = ("uniform", "hubs")[number % 2], "uniform" if profile else "none"
    return Measurement(
        GPU, {}, str(rng.random()), family, weights, posed, building, drawing, [], []
    )

"""How close the choices of held-out models come to the best method."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import geometric_mean

from adaptive_gnn.sampling.methods import LANES, WEIGHTED_ALGORITHMS, Method, Problem, by_rule
from adaptive_gnn.sampling.selection.choice import Selector
from adaptive_gnn.sampling.selection.model import Model
from benchmarks.sampling.timings import Measurement
from benchmarks.selector.folds import GENERATED
from benchmarks.selector.report import table

_TARGET = 1.10
_FIXED = {f"{a}, {team}": Method(a, team) for a in WEIGHTED_ALGORITHMS for team in LANES}


def _served(method: Method, problem: Problem) -> Method:
    """A fixed method as far as it applies: Floyd's without weights, and a thread for a walk."""
    algorithm = method.algorithm if problem.weighted else "floyd"
    return Method(algorithm, "thread" if problem.walk else method.granularity)


def ratios(measurement: Measurement, model: Model) -> dict[str, float]:
    """Each contender's cost over the best, as a geometric mean over the numbers of uses."""
    selector, found = Selector(model, measurement.gpu), defaultdict(list)
    for problem, costs in measurement.reuses():
        rule, best = by_rule(problem), min(costs.values())
        fixed = {name: _served(method, problem) for name, method in _FIXED.items()}
        for name, method in {
            "model": selector.choose(problem) or rule,
            "rule": rule,
            **fixed,
        }.items():
            found[name].append(costs[method] / best)
    return {name: geometric_mean(values) for name, values in found.items()}


def summary(measurements: Sequence[Measurement], models: Mapping[str, Model]) -> str:
    whole = [m for m in measurements if not m.wrong]
    if not whole:
        raise ValueError("every case has a wrong result")
    contenders, parts = defaultdict(list), defaultdict(list)
    for m in whole:
        own = ratios(m, models[m.family])
        for name, ratio in own.items():
            contenders[name].append(ratio)
        origin = "generated graphs" if m.family in GENERATED else "real graphs"
        for part in (origin, f"weights: {m.weights}", "walks" if m.problem.walk else "hops"):
            parts[part].append(own["model"])
    means = {name: geometric_mean(values) for name, values in contenders.items()}
    fixed, wrong = min(_FIXED, key=means.__getitem__), len(measurements) - len(whole)
    met = means["model"] <= _TARGET and means["model"] < means[fixed] and not wrong
    paragraphs = (
        table("Time over that of the best method", contenders),
        table("The model on", dict(sorted(parts.items()))),
        f"The target, at most {_TARGET:.2f} and better than the best fixed method ({fixed}), is "
        f"{'met' if met else 'not met'}. {wrong} cases had a wrong result and are left out. "
        f"{sum(len(m.cut_short) for m in whole)} of {sum(len(m.drawing) for m in whole)} timings "
        "were cut short, which flatters whoever chose those methods. "
        f"Timed on {', '.join(sorted({m.gpu.name for m in whole}))}.",
    )
    return "\n\n".join(paragraphs)

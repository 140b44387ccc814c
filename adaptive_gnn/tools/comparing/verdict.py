"""Whether the checked steps of two runs agree, and if not, where they first part."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from adaptive_gnn.tools.comparing.records import Call, CallId, Check, Run, Turn
from adaptive_gnn.tools.comparing.sketches import Sketch, error, overall_error, worst_error

TOLERANCES = {"float32": 2e-3, "tf32": 1e-2, "float16": 1e-2, "bfloat16": 4e-2}
"""For outputs, by the coarsest arithmetic in the step."""
GRADIENT_ALLOWANCE = 10
"""Rounding flips a few ReLUs and maxima, which barely moves an output but does move a gradient."""
_NEGLIGIBLE_GRADIENT = 0.01
"""Of the whole gradient. A bias before a batch norm has nothing but rounding for its own."""
_DRIFT = 0.1
"""Of the tolerance. Inputs that differ by more may explain outputs that exceed it."""
INPUTS, DRAWS = "the inputs differ", "the random draws differ"


@dataclass(frozen=True)
class Difference:
    module: str
    what: str
    turn: Turn
    error: float
    tolerance: float


@dataclass
class Verdict:
    compared: list[Turn] = field(default_factory=list)
    excused: dict[Turn, str] = field(default_factory=dict)
    """The steps of which some or all could not be compared, and why."""
    first: Difference | None = None
    tolerance: float | None = None
    output_errors: dict[str, float] = field(default_factory=dict)
    gradient_errors: dict[str, float] = field(default_factory=dict)
    differing: set[str] = field(default_factory=set)

    @property
    def agrees(self) -> bool | None:
        return False if self.first else True if self.compared else None


def judge(stock: Run, patched: Run, tolerance: float | None) -> Verdict:
    verdict, found = Verdict(), patched.checks()
    for turn, expected in stock.checks().items():
        if turn in found:
            limit = tolerance or TOLERANCES[expected.precision]
            verdict.tolerance = max(verdict.tolerance or 0.0, limit)
            _Trial(verdict, turn, expected, found[turn], limit).hold()
    return verdict


def _lineage(check: Check, call: Call) -> Iterator[Call]:
    yield call
    while call.parent is not None:
        yield (call := check.calls[call.parent])


def _prefixes(name: str) -> Iterator[str]:
    """The modules that hold a parameter, from the innermost."""
    while name := name.rpartition(".")[0]:
        yield name


class _Trial:
    """One step. A difference is excused only where there is evidence of another cause."""

    def __init__(
        self, verdict: Verdict, turn: Turn, stock: Check, patched: Check, tolerance: float
    ) -> None:
        self._verdict, self._turn, self._tolerance = verdict, turn, tolerance
        self._stock, self._patched = stock, patched
        before, after = (Counter(name for name, _ in side.calls) for side in (stock, patched))
        self._shared = {key for key in stock.calls if before[key[0]] == after[key[0]]}
        self._excuse: str | None = None
        self._has_other_inputs = self._has_compared = self._has_differed = False

    def hold(self) -> None:
        for key in self._stock.ended:
            if key in self._shared:
                self._outputs(self._stock.calls[key], self._patched.calls[key])
        if not self._has_other_inputs:
            self._loss()
            self._gradients()
        if self._has_compared:
            self._verdict.compared.append(self._turn)

    def _input_error(self, key: CallId, floats: bool) -> float:
        if key not in self._shared:
            return 0.0
        found, expected = self._patched.calls[key].inputs, self._stock.calls[key].inputs
        return worst_error(found, expected, floats) or 0.0

    def _outputs(self, expected: Call, found: Call) -> None:
        lineage = [call.id for call in _lineage(self._stock, expected)]
        drift = max(self._input_error(lineage[-1], floats) for floats in (True, False))
        if drift > self._tolerance:
            self._has_other_inputs = True
            self._pass_over(INPUTS)
            return
        has_drawn = expected.draws_after != expected.draws_before or self._patched.was_realigned
        if found.draws_after != expected.draws_after or (found.is_sealed and has_drawn):
            self._excuse = self._excuse or DRAWS
        if drift > _DRIFT * self._tolerance or any(self._input_error(k, False) for k in lineage):
            self._excuse = self._excuse or INPUTS
        if (distance := worst_error(found.outputs, expected.outputs)) is None:
            return
        name, what = expected.id[0], "its output"
        if expected.parent and self._input_error(expected.id, True) > self._tolerance:
            name, what = expected.parent[0], f"what it passes to {expected.id[0]}"
        if self._counts(self._verdict.output_errors, expected.id[0], distance, self._tolerance):
            self._blame(name, what, distance, self._tolerance)

    def _pass_over(self, reason: str) -> None:
        if not self._has_differed:
            self._verdict.excused.setdefault(self._turn, reason)

    def _counts(self, errors: dict[str, float], name: str, distance: float, limit: float) -> bool:
        """Records an error, unless it is excused. Whether it is a disagreement."""
        if distance > limit and self._excuse and not self._has_differed:
            self._pass_over(self._excuse)
            return False
        errors[name] = max(errors.get(name, 0.0), distance)
        self._has_compared = True
        if distance > limit:
            self._verdict.differing.add(name)
        return distance > limit

    def _blame(self, name: str, what: str, distance: float, limit: float) -> None:
        self._has_differed = True
        if self._verdict.first is None:
            self._verdict.first = Difference(name, what, self._turn, distance, limit)

    def _loss(self) -> None:
        stock, patched = self._stock, self._patched
        if stock.loss is None or patched.loss is None:
            return
        if patched.was_realigned or patched.draws_at_loss != stock.draws_at_loss:
            self._excuse = self._excuse or DRAWS
        # The terms of a loss may cancel, so it is held to the gradients' tolerance.
        distance, limit = error(patched.loss, stock.loss), GRADIENT_ALLOWANCE * self._tolerance
        if self._counts({}, "the loss", distance, limit) and not stock.gradients:
            self._blame("the loss", "its value", distance, limit)

    def _gradient_pairs(self) -> dict[str, tuple[Sketch, Sketch]]:
        """A gradient that one side lacks is zero, if the backward pass was heard on both."""
        stock, patched = self._stock.gradients, self._patched.gradients
        if self._stock.loss is None or self._patched.loss is None:
            return {name: (patched[name], stock[name]) for name in stock if name in patched}
        return {
            name: (patched.get(name) or either.zeros(), stock.get(name) or either.zeros())
            for name, either in (stock | patched).items()
        }

    def _gradients(self) -> None:
        pairs, limit = self._gradient_pairs(), GRADIENT_ALLOWANCE * self._tolerance
        overflows = any(side.non_finite for pair in pairs.values() for side in pair)
        if overflows and self._stock.precision == "float16":  # a scaler is finding its scale
            return
        called = {name for name, _ in self._stock.calls}
        groups = defaultdict[str, list[tuple[Sketch, Sketch]]](list)
        for name, pair in pairs.items():
            holders = list(_prefixes(name))
            groups[next((each for each in holders if each in called), holders[0])].append(pair)
        least = _NEGLIGIBLE_GRADIENT * math.hypot(*(stock.norm for _, stock in pairs.values()))
        distances = {name: overall_error(group, least) for name, group in groups.items()}
        errors = self._verdict.gradient_errors
        wrong = {n: d for n, d in distances.items() if self._counts(errors, n, d, limit)}
        if wrong:
            self._blame(*self._source_of(wrong, limit), limit)

    def _source_of(self, wrong: dict[str, float], limit: float) -> tuple[str, str, float]:
        """The backward pass meets the calls in reverse, and a layer may hand on a wrong gradient
        though that of its own weights is right."""
        stock, patched = self._stock, self._patched
        if stock.loss and patched.loss and (off := error(patched.loss, stock.loss)) > limit:
            return "the loss", "its value", off
        for key in reversed(stock.calls):
            if key[0] in wrong:
                return key[0], "the gradient of its weights", wrong[key[0]]
            if key in self._shared:
                found, expected = (side.calls[key].input_gradients for side in (patched, stock))
                distance = overall_error((found[p], expected[p]) for p in expected if p in found)
                if distance > limit:
                    return key[0], "the gradient of its input", distance
        name, distance = [*wrong.items()][-1]
        return name, "the gradient of its weights", distance

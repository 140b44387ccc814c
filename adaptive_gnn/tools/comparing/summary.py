"""Puts two runs side by side."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from adaptive_gnn.tools.comparing import schedule, timings
from adaptive_gnn.tools.comparing.advice import advise
from adaptive_gnn.tools.comparing.records import Kind, Run, Step, Turn
from adaptive_gnn.tools.comparing.result import (
    Agreement,
    Cost,
    FirstDifference,
    ModuleRow,
    Result,
    Side,
    StepRow,
)
from adaptive_gnn.tools.comparing.verdict import GRADIENT_ALLOWANCE, Verdict, judge


def summarise(command: str, stock: Run, patched: Run, tolerance: float | None) -> Result:
    pair = _Pair(stock, patched, judge(stock, patched, tolerance))
    before, after = pair.side(0), pair.side(1)
    result = Result(
        command=command,
        device=(patched if patched.steps else stock).device,
        speedup=_ratio(before.step_ms, after.step_ms) if pair.mixture else None,
        agrees=False if patched.failure and not stock.failure else pair.verdict.agrees,
        stock=before,
        patched=after,
        agreement=pair.agreement(),
        steps=pair.steps(),
        modules=pair.modules(),
        notes=list(pair.notes()),
    )
    return replace(result, advice=advise(result, patched, pair.labels))


def _ratio(before: float | None, after: float | None) -> float | None:
    return before / after if before and after else None


def _ms(seconds: float | None) -> float | None:
    return None if seconds is None else 1e3 * seconds


def _label(kind: Kind, steps: list[Step], run: Run) -> str:
    if kind.leader not in run.parts or run.parts[kind.leader].type == "function":
        return kind.leader
    if any(step.has_backward for step in steps):
        return f"{kind.leader}, training" + ("" if kind.is_learning else " in eval mode")
    return f"{kind.leader}, {'forward' if kind.is_learning else 'inference'}"


def _costs(steps: list[Step]) -> dict[str, Cost]:
    """The memory is that of the latest check, which the graph's preparation has left behind."""
    peaks: dict[str, int | None] = {}
    for check in (step.check for step in steps if step.check):
        latest: dict[str, list[int]] = {name: [] for name, _ in check.calls}
        for (name, _), call in check.calls.items():
            latest[name] += [] if call.peak_bytes is None else [call.peak_bytes]
        peaks |= {name: max(found, default=None) for name, found in latest.items()}
    costs = {name: Cost(None, None, None, peak) for name, peak in peaks.items()}
    for name, (forward, backward) in timings.module_seconds(steps).items():
        costs[name] = Cost(_ms(forward + backward), _ms(forward), _ms(backward), peaks.get(name))
    return costs


class _Pair:
    """Its lists hold stock first."""

    def __init__(self, stock: Run, patched: Run, verdict: Verdict) -> None:
        self.verdict, self._runs, self._parts = (
            verdict,
            (stock, patched),
            stock.parts | patched.parts,
        )
        self._kinds = [timings.by_kind(run) for run in self._runs]
        self._paces = [timings.paces(run) for run in self._runs]
        self.labels = {
            kind: _label(kind, steps, run)
            for run, kinds in zip(self._runs, self._kinds, strict=True)
            for kind, steps in kinds.items()
        }
        self.mixture = {k: p.count for k, p in self._paces[1].items() if k in self._paces[0]}
        """The steps that both sides have timed, and how often the script takes each."""

    def side(self, number: int) -> Side:
        run, paces = self._runs[number], self._paces[number]
        counts = self.mixture or {kind: pace.count for kind, pace in paces.items()}
        return Side(
            failure=run.failure,
            out_of_memory=run.is_out_of_memory,
            steps=len(run.steps),
            step_ms=_ms(timings.mean_seconds(paces, counts)) if paces else None,
            first_step_ms=_ms(run.steps[0].seconds) if run.steps else None,
            warm_up_ms=_ms(timings.warm_up_seconds(run, paces)) if paces else None,
            peak_bytes=run.peak_bytes,
            loader_share=timings.loader_share(paces) if paces else None,
            host_share=timings.host_share(run, paces),
            report=run.report,
        )

    def steps(self) -> list[StepRow]:
        rows = []
        for kind, label in self.labels.items():
            found = [paces.get(kind) for paces in self._paces]
            before, after = (_ms(pace.seconds) if pace else None for pace in found)
            count = max(len(kinds.get(kind, ())) for kinds in self._kinds)
            timed = min((pace.timed for pace in found if pace), default=0)
            rows.append(StepRow(label, count, timed, before, after, _ratio(before, after)))
        return rows

    def _weight(self, kind: Kind) -> tuple[bool, float]:
        found = [paces[kind] for paces in self._paces if kind in paces]
        return bool(found) and kind.is_learning, sum(pace.count * pace.seconds for pace in found)

    def modules(self) -> list[ModuleRow]:
        """Each is shown for one kind of step: training if it has one, and else its longest."""
        rows: dict[str, ModuleRow] = {}
        for kind in sorted(self.labels, key=self._weight, reverse=True):
            sides = [kinds.get(kind, []) for kinds in self._kinds]
            stock, patched = map(_costs, sides)
            checks = [step.check for steps in sides for step in steps if step.check]
            for (name, _), call in (item for check in checks for item in check.calls.items()):
                if name not in rows:
                    parent = call.parent[0] if call.parent else None
                    rows[name] = self._row(name, parent, kind, stock.get(name), patched.get(name))
        return list(rows.values())

    def _row(
        self, name: str, parent: str | None, kind: Kind, stock: Cost | None, patched: Cost | None
    ) -> ModuleRow:
        part, verdict = self._parts[name], self.verdict
        held = [
            holder
            for holder in verdict.gradient_errors
            if part.type == "function" or f"{holder}.".startswith(f"{name}.")
        ]
        output = verdict.output_errors.get(name)
        agrees = verdict.differing.isdisjoint([name, *held]) if held or output is not None else None
        return ModuleRow(
            name=name,
            type=part.type,
            parent=parent,
            location=part.location,
            step=self.labels[kind],
            stock=stock,
            patched=patched,
            speedup=_ratio(stock.ms, patched.ms) if stock and patched else None,
            agrees=False if verdict.first and verdict.first.module == name else agrees,
            output_error=output,
            gradient_error=max(map(verdict.gradient_errors.__getitem__, held), default=None),
        )

    def _title(self, turn: Turn) -> str:
        return f"step {turn[1] + 1} of {self.labels[turn[0]]}"

    def agreement(self) -> Agreement:
        verdict, routes, difference = self.verdict, self._runs[1].routes, None
        if first := verdict.first:
            location = part.location if (part := self._parts.get(first.module)) else None
            difference = FirstDifference(
                first.module,
                location,
                first.what,
                self._title(first.turn),
                first.error,
                first.tolerance,
            )
        timed = routes.get("steady", routes.get("early", set()))
        unchecked = timed - routes.get("checked", set()) - routes.get("loader", set())
        return Agreement(
            compared=list(map(self._title, verdict.compared)),
            not_compared={self._title(turn): why for turn, why in verdict.excused.items()},
            tolerance=verdict.tolerance,
            gradient_tolerance=verdict.tolerance and GRADIENT_ALLOWANCE * verdict.tolerance,
            first_difference=difference,
            unchecked_routes=sorted(f"{operator} ({how})" for operator, how in unchecked),
        )

    def notes(self) -> Iterator[str]:
        stock, patched = self._runs
        if patched.was_stopped:
            yield f"The script was stopped after {len(patched.steps)} steps (--steps, --seconds)."
        if len(stock.steps) != len(patched.steps) and not (stock.failure or patched.failure):
            yield f"Stock took {len(stock.steps)} steps, and the patched run {len(patched.steps)}."
        if stock.steps and patched.steps and stock.device != patched.device:
            yield f"Stock ran on {stock.device}, and the patched run on {patched.device}."
        if patched.steps and not any(self._paces):
            yield f"Timing takes at least {schedule.FEWEST_STEPS} steps of one kind."
        early = {
            self.labels[k] for paces in self._paces for k, p in paces.items() if not p.is_steady
        }
        if early:
            yield (
                f"Too few steps to get past the warm-up of {schedule.FIRST_STEADY}, so earlier "
                f"ones were timed: {'; '.join(sorted(early))}."
            )
        if patched.steps and not patched.report.get("accelerated"):
            yield "No call ran on our kernels."
        if stock.report.get("accelerated"):
            yield "The script calls adaptive_gnn's operators or samplers itself, on both sides."
        if any(part.is_sealed for part in self._parts.values()):
            yield "What is compiled or replayed is one row: watching inside would change it."

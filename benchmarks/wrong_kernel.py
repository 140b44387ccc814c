"""Spoils our kernels on purpose, to see whether `adaptive-gnn compare` notices."""

from __future__ import annotations

from typing import Any

from adaptive_gnn.backends.cpu.plan import CpuPlan
from adaptive_gnn.backends.cuda.operators import AtomicPlan, DirectPlan


def plant(operator: str = "", factor: float = 1.05, rows: int | None = None) -> None:
    """Scales the first `rows` of each result whose operator, as the report names it, holds that."""

    def spoiled(run: Any) -> Any:
        def wrong(plan: Any, *arguments: Any) -> Any:
            out, ties = run(plan, *arguments)
            if operator in plan.label[0]:
                out[:rows] *= factor
            return out, ties

        return wrong

    for kind in (CpuPlan, DirectPlan, AtomicPlan):
        kind.run = spoiled(kind.run)  # type: ignore[method-assign]

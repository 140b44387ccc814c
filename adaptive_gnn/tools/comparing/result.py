"""The answer of a comparison. `dataclasses.asdict` gives its JSON."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Cost:
    """Of a module in one step, with the modules that it calls."""

    ms: float | None
    forward_ms: float | None
    backward_ms: float | None
    peak_bytes: int | None
    """The most that one forward call adds."""


@dataclass(frozen=True)
class ModuleRow:
    """A side is None if it never calls the module."""

    name: str
    type: str
    parent: str | None
    location: str | None
    step: str
    stock: Cost | None
    patched: Cost | None
    speedup: float | None
    agrees: bool | None
    output_error: float | None
    gradient_error: float | None


@dataclass(frozen=True)
class StepRow:
    name: str
    count: int
    timed: int
    stock_ms: float | None
    patched_ms: float | None
    speedup: float | None


@dataclass(frozen=True)
class Side:
    failure: str | None
    out_of_memory: bool
    steps: int
    step_ms: float | None
    first_step_ms: float | None
    warm_up_ms: float | None
    peak_bytes: int | None
    loader_share: float | None
    host_share: float | None
    report: dict[str, Any]


@dataclass(frozen=True)
class FirstDifference:
    module: str
    location: str | None
    what: str
    step: str
    error: float
    tolerance: float


@dataclass(frozen=True)
class Agreement:
    compared: list[str]
    not_compared: dict[str, str]
    """Steps of which some or all was passed over, and why."""
    tolerance: float | None
    gradient_tolerance: float | None
    first_difference: FirstDifference | None
    unchecked_routes: list[str]
    """Operators that ran in timed steps and in no checked one."""


@dataclass(frozen=True)
class Advice:
    location: str | None
    share: float
    """Of the patched run's time, which is the most that it could save."""
    text: str


@dataclass(frozen=True)
class Result:
    command: str
    device: str
    speedup: float | None
    agrees: bool | None
    stock: Side
    patched: Side
    agreement: Agreement
    steps: list[StepRow]
    modules: list[ModuleRow]
    notes: list[str]
    advice: list[Advice] = field(default_factory=list)

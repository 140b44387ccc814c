"""What a run is asked to do, and what it hands back."""

from __future__ import annotations

import hashlib
import pickle
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path
from typing import Any, NamedTuple

from adaptive_gnn.tools.comparing.sketches import Sketch, Sketches


class Kind(NamedTuple):
    """Steps that begin with the same model in the same mode are taken to be alike."""

    leader: str
    is_learning: bool


class Watch(Enum):
    NONE = "only its start is noted"
    CHECK = "its results and memory are recorded"
    PROFILE = "its modules are timed"
    BUSY = "the GPU's work is traced"


Turn = tuple[Kind, int]
"""A step, by its number among those of its kind. It names the same step on both sides."""
CallId = tuple[str, int]
"""A module's name, and how often the step had called it before."""
Route = tuple[str, str]
"""A row of the report: an operator and its schedule, or where a call fell back and why."""


@dataclass(frozen=True)
class Order:
    """The script is stopped after ``steps``, or soon after ``seconds``."""

    folder: Path
    is_stock: bool
    arguments: list[str]
    is_module: bool
    seed: int
    steps: int | None
    seconds: float | None
    expected_steps: int | None = None
    """After so many the script has ended by itself on the other side."""

    @property
    def side(self) -> str:
        return "stock" if self.is_stock else "patched"

    def path(self, suffix: str) -> Path:
        return self.folder / f"{self.side}.{suffix}"

    def start_of(self, turn: Turn, part: str) -> Path:
        """Where stock leaves a part of the state from which a checked step began."""
        return self.folder / hashlib.sha256(repr((turn, part)).encode()).hexdigest()


@dataclass(frozen=True)
class Part:
    """One of the user's modules, or a compiled or replayed function."""

    name: str
    type: str
    location: str | None
    is_sealed: bool = False
    """Whether it is compiled or replayed, so that nothing inside it can be watched."""


@dataclass
class Call:
    """In a checked step. The draws are digests of the random generators' states."""

    id: CallId
    parent: CallId | None
    inputs: Sketches
    draws_before: int
    is_sealed: bool
    """Whether it ran compiled or replayed code, whose dropout may draw other numbers."""
    draws_after: int = 0
    outputs: Sketches = field(default_factory=dict)
    input_gradients: Sketches = field(default_factory=dict)
    peak_bytes: int | None = None


@dataclass
class Check:
    calls: dict[CallId, Call] = field(default_factory=dict)
    """In the order in which they began."""
    ended: list[CallId] = field(default_factory=list)
    loss: Sketch | None = None
    draws_at_loss: int = 0
    gradients: dict[str, Sketch] = field(default_factory=dict)
    precision: str = "float32"
    """The coarsest arithmetic that the step used."""
    was_realigned: bool = False
    """Whether the generators had moved away from stock's."""
    fallbacks: dict[Route, set[str]] = field(default_factory=dict)
    """The innermost modules in which each happened."""


@dataclass
class Step:
    kind: Kind
    index: int
    watch: Watch
    is_disturbed: bool
    """Whether it follows a step that was watched so closely as to leave the caches cold."""
    has_backward: bool = False
    keeps_graph: bool = False
    """Whether its first model ran with gradients on."""
    seconds: float | None = None
    """Without the checking. None if the script ended in it."""
    loader_seconds: float = 0.0
    check: Check | None = None
    profile: dict[str, tuple[float, float]] = field(default_factory=dict)
    """Each module's seconds forward and backward, with those of the modules that it calls."""


@dataclass
class Run:
    steps: list[Step] = field(default_factory=list)
    parts: dict[str, Part] = field(default_factory=dict)
    device: str = "cpu"
    peak_bytes: int | None = None
    busy_seconds: float | None = None
    """Of the GPU, in the steps that were traced."""
    loader_location: str | None = None
    routes: dict[str, set[Route]] = field(default_factory=dict)
    """The operators of the `checked`, `early` and `steady` steps, and of the `loader`."""
    fallbacks: dict[str, set[Route]] = field(default_factory=dict)
    report: dict[str, Any] = field(default_factory=dict)
    was_stopped: bool = False
    failure: str | None = None
    is_out_of_memory: bool = False
    last_output: str = ""

    def checks(self) -> dict[Turn, Check]:
        return {(step.kind, step.index): step.check for step in self.steps if step.check}


def save(path: Path, value: object) -> None:
    """A reader finds all of it or no file."""
    draft = path.with_name(f"{path.name}.draft")
    with draft.open("wb") as file:
        pickle.dump(value, file)
    draft.replace(path)


def load(path: Path) -> Any:
    """Only for the files in the command's own private folder."""
    with path.open("rb") as file:
        return pickle.load(file)

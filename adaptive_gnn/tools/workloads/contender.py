"""One side of a comparison: a model that is timed in whichever state the patch is in."""

from __future__ import annotations

import gc
import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial

import torch
from torch import Tensor

from adaptive_gnn.tools.workloads.framework import Framework
from adaptive_gnn.tools.workloads.meters import MemoryMeter, repeat_for, time_once
from adaptive_gnn.tools.workloads.task import Task
from adaptive_gnn.tools.workloads.training import Trainer

INFERENCE_SHARE = 0.3


@dataclass
class Series:
    """All that was measured of one kind of step. Times are in seconds."""

    step: Callable[[Task], Tensor]
    out_of_memory: bool = False
    first: float = 0.0
    rounds: list[list[float]] = field(default_factory=list)
    peak_bytes: int | None = None

    @contextmanager
    def surviving_out_of_memory(self) -> Iterator[None]:
        try:
            yield
        except torch.cuda.OutOfMemoryError:
            self.out_of_memory = True


class Contender:
    """A model on some tasks, with the times of its training and inference steps."""

    def __init__(
        self, framework: Framework, model: str, width: int, tasks: Sequence[Task], unseen: bool
    ) -> None:
        tasks = [framework.prepare(task, model) for task in tasks]
        self._tasks, self._unseen, self._device = tasks, unseen, tasks[0].x.device
        self.memory = MemoryMeter(self._device, inputs=tasks[0].nbytes)
        self._trainer = Trainer(framework, model, width, tasks[0])
        self.infer = Series(self._trainer.infer)
        self.train = Series(self._trainer.train)

    def first_calls(self) -> tuple[Tensor | None, Tensor | None]:
        """The untrained model's output and gradient, on the host; None where memory ran out."""
        output = self._first_call(self.infer)
        self.train.out_of_memory |= output is None
        is_trained = self._first_call(self.train) is not None
        return output, self._trainer.gradient().cpu() if is_trained else None

    def _first_call(self, series: Series) -> Tensor | None:
        task, outputs = self._next_task(iter(self._tasks)), []
        if not series.out_of_memory:
            with series.surviving_out_of_memory():
                series.first = time_once(lambda: outputs.append(series.step(task)), self._device)
        return None if series.out_of_memory else outputs[0].cpu()

    def run_round(self, seconds: float, *, warm_up: int) -> None:
        """Time both kinds of step for about `seconds` in all, each after `warm_up` calls."""
        for series, share in ((self.train, 1 - INFERENCE_SHARE), (self.infer, INFERENCE_SHARE)):
            if series.out_of_memory:
                continue
            if self.train.out_of_memory:
                gc.collect()  # the failed step's traceback may still hold its tensors
            measure = partial(self._time_step, series, itertools.cycle(self._tasks))
            with series.surviving_out_of_memory():
                for _ in range(warm_up):
                    measure()
                self.memory.reset_peak()
                series.rounds.append(repeat_for(seconds * share, measure))
                # In later rounds the other contender's model is in memory too.
                if len(series.rounds) == 1:
                    series.peak_bytes = self.memory.peak()

    def forget_rounds(self) -> None:
        self.train.rounds.clear()
        self.infer.rounds.clear()

    def _time_step(self, series: Series, tasks: Iterator[Task]) -> float:
        return time_once(partial(series.step, self._next_task(tasks)), self._device)

    def _next_task(self, tasks: Iterator[Task]) -> Task:
        return next(tasks).unseen() if self._unseen else next(tasks)

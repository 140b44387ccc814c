"""Records one step's inputs, outputs and gradients, and each module's memory and fallbacks."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import Module

from adaptive_gnn.ir.operator import dtype_name
from adaptive_gnn.tools.comparing.records import Call, Check, Order, Step
from adaptive_gnn.tools.comparing.sketches import Sketches, sketch, sketches, tensors_in
from adaptive_gnn.tools.comparing.verdict import TOLERANCES
from adaptive_gnn.tools.comparing.watching import alignment, tape
from adaptive_gnn.tools.comparing.watching.gauges import Gauges
from adaptive_gnn.tools.comparing.watching.names import Names, Subject, tensors_of
from adaptive_gnn.tools.comparing.watching.routes import Tally
from adaptive_gnn.tools.comparing.watching.taps import Work

_MOST_CALLS = 2000
"""Of inner modules in a step, beyond which a long unrolled loop is seen only from outside."""


@dataclass
class _Open:
    """A call that has not returned, and the bytes that it has added."""

    call: Call
    is_measured: bool
    level: int = 0


class Checker:
    def __init__(self, step: Step, order: Order, names: Names, gauges: Gauges) -> None:
        self._check = step.check = Check()
        self._names, self._gauges = names, gauges
        self._alignment = alignment.Alignment(order, (step.kind, step.index))
        self._is_first, self._first_node = step.index == 0, tape.position()
        self._open: list[_Open] = []
        self._counts, self._outermost = Counter[str](), 0
        self._models: dict[str, Module] = {}
        self._aligned: set[str] = set()
        self._handles: list[Any] = []
        self._tally = Tally()
        self.own_seconds = 0.0

    @contextmanager
    def _aside(self) -> Iterator[None]:
        """Around our own work, whose time and memory are not the script's."""
        self._gauges.wait()
        start, growth = perf_counter(), self._gauges.end_counting()
        for each in self._open:
            if growth and each.is_measured:
                each.call.peak_bytes = max(each.call.peak_bytes or 0, each.level + growth[1])
                each.level += growth[0]
        for fallback in self._tally.news()[1]:
            if self._open:
                self._check.fallbacks.setdefault(fallback, set()).add(self._open[-1].call.id[0])
        yield
        if any(each.is_measured for each in self._open):
            self._gauges.begin_counting()
        self.own_seconds += perf_counter() - start

    def call(self, work: Work, subject: Subject, arguments: Any) -> Any:
        if self._open and len(self._check.calls) >= _MOST_CALLS:
            return work()
        with self._aside():
            call = self._enter(subject, arguments)
            older = self._gradients() if subject.model is None else {}
        result = None
        try:
            result = work()
            return result
        finally:
            with self._aside():
                self._leave(call, subject, result)
                if subject.model is None:  # which may have run a backward pass, unheard
                    self._check.gradients |= _changed(self._gradients(), older)

    def _enter(self, subject: Subject, arguments: Any) -> Call:
        name, gpu = subject.part.name, self._gauges.gpu
        if not self._open:
            self._check.was_realigned |= self._alignment.generators(self._outermost, gpu)
            self._outermost += 1
        for title, model in self._names.models_of(subject).items():
            if title not in self._models:
                self._models[title] = model
                self._aligned |= self._alignment.weights(title, _state(title, model))
        parent, inputs = self._open[-1].call.id if self._open else None, tensors_in(arguments)
        key, is_sealed = (name, self._counts[name]), subject.part.is_sealed
        call = Call(key, parent, sketches(inputs), alignment.draws(gpu), is_sealed)
        for place, tensor in inputs.items():
            if tensor.requires_grad and tensor.grad_fn is not None and not is_sealed:
                keep = partial(self._keep_gradient, call, place)
                self._handles.append(tensor.register_hook(keep))
        self._counts[name] += 1
        self._check.calls[call.id] = call
        self._open.append(_Open(call, is_measured=not name.startswith("replay(")))
        return call

    def note_sealed(self) -> None:
        """The module at work is calling a compiled or replayed function."""
        self._open[-1].call.is_sealed = True

    def _keep_gradient(self, call: Call, place: str, gradient: Any) -> None:
        start = perf_counter()
        if type(gradient) is Tensor and (found := sketch(gradient)):
            call.input_gradients[place] = found
        self.own_seconds += perf_counter() - start

    def _leave(self, call: Call, subject: Subject, result: Any) -> None:
        self._open.pop()
        self._check.ended.append(call.id)
        call.outputs = sketches(tensors_in(result))
        if type(result) is float:
            call.outputs = sketches({"": torch.tensor(result, device="cpu")})
        call.draws_after = alignment.draws(self._gauges.gpu)
        seen = [found.dtype for found in (*call.inputs.values(), *call.outputs.values())]
        seen += [self._check.precision, *_reduced_precisions(self._gauges.gpu)]
        self._check.precision = max(seen, key=lambda name: TOLERANCES.get(name, 0.0))
        if not self._open:
            parameters = self._parameters().items()
            call.inputs |= sketches({n: p for n, p in parameters if n not in self._aligned})

    def _parameters(self) -> dict[str, Tensor]:
        each = (tensors_of(name, model.named_parameters) for name, model in self._models.items())
        return {name: tensor for tensors in each for name, tensor in tensors.items()}

    def _gradients(self) -> Sketches:
        return sketches({n: p.grad for n, p in self._parameters().items() if p.grad is not None})

    def backward(self, work: Work, losses: Any) -> Any:
        """A loss is left out if it depends on an earlier step, whose weights were not aligned."""
        check = self._check
        with self._aside():
            is_own = all(number >= self._first_node for number, _ in tape.nodes_behind(losses))
            is_comparable = is_own if self._models else self._is_first
            if is_comparable and check.loss is None:
                check.loss = next(iter(sketches(tensors_in(losses)).values()), None)
                check.draws_at_loss = alignment.draws(self._gauges.gpu)
            older = self._gradients()
        result = work()
        with self._aside():
            for name, found in self._gradients().items() if is_comparable else ():
                check.gradients[name] = found.less(older[name]) if name in older else found
        return result

    def close(self) -> None:
        for handle in self._handles:
            handle.remove()


def _state(name: str, model: Module) -> dict[str, Tensor]:
    return tensors_of(name, model.named_parameters) | tensors_of(name, model.named_buffers)


def _changed(now: Sketches, before: Sketches) -> Sketches:
    same = {n for n in before if n in now and np.array_equal(now[n].sums, before[n].sums)}
    return {name: found for name, found in now.items() if name not in same}


def _reduced_precisions(gpu: torch.device | None) -> Iterator[str]:
    """Those that PyTorch's settings allow at present."""
    place = "cpu" if gpu is None else "cuda"
    if torch.is_autocast_enabled(place):
        yield dtype_name(torch.get_autocast_dtype(place))
    if gpu is not None:
        matmul = torch.backends.cuda.matmul
        # Where the newer setting exists and has been used, reading the older one raises.
        setting = getattr(matmul, "fp32_precision", None)
        if setting == "tf32" if setting else matmul.allow_tf32:
            yield "tf32"

"""The calls that end a training step and need the host. They run as they are, after each replay.

An optimiser that counts its steps on the host, a scheduler and a ``GradScaler`` are *finishers*.
Nothing of theirs is captured, so their settings and state may change at will. That holds only if
the rest of the step does not look at them, nor at the weights once they have been called. To see
that, each finisher has another class while the step is watched.
"""

from __future__ import annotations

import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from types import FrameType
from typing import Any, NamedTuple

from torch import Tensor
from torch.amp import GradScaler
from torch.optim import SGD, Optimizer, lr_scheduler
from torch.optim import optimizer as optimizers

from adaptive_gnn.device.scope import Scope
from adaptive_gnn.replaying import adam, reasons, trees
from adaptive_gnn.replaying.origins import package
from adaptive_gnn.replaying.unwatched import unwatched

_SCHEDULERS = (lr_scheduler.LRScheduler, lr_scheduler.ReduceLROnPlateau)
KINDS = (Optimizer, GradScaler, *_SCHEDULERS)
POSTPONED = frozenset(("step", "update"))
IN_PLACE = frozenset(("zero_grad", "scale", "unscale_", "is_enabled"))
"""The methods that are part of the capture."""
HOOKS = ("_optimizer_step_pre_hooks", "_optimizer_step_post_hooks")


def _is_known(finisher: Any) -> bool:
    """Whether only PyTorch's code runs in its calls, a scheduler's function apart."""
    fields = vars(finisher)
    own = {fields[name] for name in fields.keys() & (POSTPONED | IN_PLACE)}
    return (
        package(type(finisher).__module__) == "torch"
        and all(getattr(method, "__globals__", None) is vars(lr_scheduler) for method in own)
        and not any(map(fields.get, HOOKS))
        and not (optimizers._global_optimizer_pre_hooks or optimizers._global_optimizer_post_hooks)
    )


def _needs_host(finisher: Any) -> bool:
    if isinstance(finisher, GradScaler):
        return finisher.is_enabled()
    return not isinstance(finisher, Optimizer) or any(
        not group.get("capturable", isinstance(finisher, SGD))
        or ("initial_lr" in group and not isinstance(group["lr"], Tensor))  # it has a scheduler
        for group in finisher.param_groups
    )


def finishers_among(used: Iterable[Any]) -> list[Any]:
    """Of the optimisers, schedulers and scalers that a step has called."""
    used = list(used)
    needy = [each for each in used if _needs_host(each)]
    if not all(isinstance(each, Optimizer) for each in needy):  # these act on the optimisers
        needy += [each for each in used if isinstance(each, Optimizer)]
        needy += [each.optimizer for each in used if isinstance(each, _SCHEDULERS)]
    return needy if all(map(_is_known, needy)) else []


@contextmanager
def noting_optimizers(stepped: list[Any]) -> Iterator[None]:
    """Of this thread, in a call that is not watched."""
    thread = threading.get_ident()

    def note(optimizer: Optimizer, *_: Any) -> None:
        if threading.get_ident() == thread:
            stepped.append(optimizer)

    with optimizers.register_optimizer_step_pre_hook(note):
        yield


def _parameters(optimizer: Optimizer) -> list[Tensor]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def _gradients(finishers: list[Any]) -> list[tuple[Tensor, Tensor | None]]:
    stepped = [each for each in finishers if isinstance(each, Optimizer)]
    return [(parameter, parameter.grad) for each in stepped for parameter in _parameters(each)]


def changing_parts(finisher: Any) -> list[Any]:
    """The containers and the other schedulers that its calls edit."""
    if isinstance(finisher, Optimizer):
        return [*finisher.param_groups, finisher.state, *finisher.state.values()]
    members = getattr(finisher, "_schedulers", ())
    return [vars(finisher), *members, *(part for each in members for part in changing_parts(each))]


def _tensors(finisher: Any) -> list[Tensor]:
    parts = changing_parts(finisher)
    if isinstance(finisher, _SCHEDULERS):
        parts += finisher.optimizer.param_groups
    held = [value for part in parts if isinstance(part, dict) for value in part.values()]
    for parameter in _parameters(finisher) if isinstance(finisher, Optimizer) else ():
        held += parameter, parameter.grad
    return [value for value in held if trees.is_dense(value)]


class Postponed(NamedTuple):
    """A call, with what it would have found."""

    owner: Any
    method: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    gradients: list[tuple[Tensor, Tensor | None]]
    unscaled: dict[int, dict[str, Any]]
    """What a scaler has noted of the optimisers' gradients."""

    def run(self) -> None:
        owner = self.owner
        if adam.step(owner, self.gradients):
            return
        before = [parameter.grad for parameter, _ in self.gradients]
        for key, notes in self.unscaled.items():
            owner._per_optimizer_states[key] = dict(notes)
        try:
            for parameter, gradient in self.gradients:
                parameter.grad = gradient
            getattr(owner, self.method)(*self.args, **self.kwargs)
        finally:
            for (parameter, _), gradient in zip(self.gradients, before, strict=True):
                parameter.grad = gradient


_tails: dict[int, Tail] = {}
"""By the id of each finisher that is being watched."""


@cache
def _watched(cls: type) -> type:
    def get(owner: Any, name: str) -> Any:
        if name == "__class__":
            return cls
        if (tail := _tails.get(id(owner))) is not None and tail.is_listening():
            if name in POSTPONED or name in IN_PLACE:
                return partial(tail.call, owner, name)
            tail.refuse()
        return object.__getattribute__(owner, name)

    def assign(owner: Any, name: str, value: Any) -> None:
        if (tail := _tails.get(id(owner))) is not None and tail.is_listening():
            tail.refuse()
        object.__setattr__(owner, name, value)

    members = {"__slots__": (), "__getattribute__": get, "__setattr__": assign}
    return type(cls.__name__, (cls,), members | {"__module__": cls.__module__})


class Tail:
    """Of one watched call. A rehearsal makes the calls at once, and is not watched meanwhile."""

    def __init__(self, scope: Scope, finishers: Iterable[Any]) -> None:
        self._scope = scope
        self._finishers = {id(each): (each, type(each)) for each in finishers}
        self._is_on = False
        self.calls: list[Postponed] = []
        self.used: dict[int, Any] = {}
        self.addresses: set[int] = set()
        """Of the storages that the calls so far may have used."""
        self._gradients: list[Tensor] = []
        """Held for the step's length, so that nothing else comes to lie at their addresses."""
        self.is_refused = self.is_running = self._has_older_notes = False

    def is_listening(self) -> bool:
        return self._is_on and self._scope.thread == threading.get_ident()

    def _switch(self, is_on: bool) -> None:
        self._is_on = is_on
        cls: Any
        for key, (finisher, cls) in self._finishers.items():
            object.__setattr__(finisher, "__class__", _watched(cls) if is_on else cls)
            if is_on:
                _tails[key] = self
            else:
                _tails.pop(key, None)

    @contextmanager
    def listening(self) -> Iterator[None]:
        scalers = [each for each, cls in self._finishers.values() if issubclass(cls, GradScaler)]
        notes = [dict(getattr(scaler, "_per_optimizer_states", {})) for scaler in scalers]
        self._has_older_notes = any(notes)
        self._switch(True)
        try:
            yield
        finally:
            self._switch(False)
            for scaler, before in zip(scalers, notes, strict=True):
                if self._scope.is_capture:
                    scaler._per_optimizer_states.clear()
                    scaler._per_optimizer_states.update(before)

    def refuse(self) -> None:
        """The step depends on a finisher's work or state."""
        self.is_refused = True
        self._switch(False)
        if self._scope.is_capture:
            self._scope.obstruct(reasons.UNSTEADY)

    def note_entry(self, frame: FrameType, is_launch: bool) -> None:
        """Of any function that the step enters. Our kernels may read the weights unseen."""
        code = frame.f_code
        if is_launch and self.calls:
            self.refuse()
        elif code.co_name in POSTPONED or code.co_name in IN_PLACE:
            owner = frame.f_locals.get("self") if "self" in code.co_varnames[:1] else None
            if id(owner) in self._finishers and code.co_name in POSTPONED:  # by another name
                self.refuse()
            if issubclass(type(owner), KINDS):
                parties = owner, frame.f_locals.get("optimizer")
                self.used.update((id(p), p) for p in parties if issubclass(type(p), KINDS))

    def call(self, owner: Any, method: str, *args: Any, **kwargs: Any) -> Any:
        """The step may have kept this method, and call it when nobody listens."""
        if not self.is_listening():
            return getattr(owner, method)(*args, **kwargs)
        self._switch(False)
        try:
            given = [owner, *args, *kwargs.values()]
            parties = [each for each in given if id(each) in self._finishers]
            self.used.update((id(each), each) for each in parties)
            if method in POSTPONED:
                is_plain = sum(map(trees.is_value, given)) + len(parties) == len(given)
                if is_plain and self._finds_the_same_later(parties):
                    return self._postpone(owner, method, args, kwargs, parties)
                self.refuse()
            return getattr(owner, method)(*args, **kwargs)
        finally:
            self._switch(not self.is_refused)

    def _finds_the_same_later(self, parties: list[Any]) -> bool:
        """A replay renews neither the form of a sparse gradient nor what a scaler noted before."""
        if self._has_older_notes and any(isinstance(each, GradScaler) for each in parties):
            return False
        return all(grad is None or trees.is_dense(grad) for _, grad in _gradients(parties))

    def _postpone(self, owner: Any, method: str, args: Any, kwargs: Any, parties: list[Any]) -> Any:
        for tensor in (tensor for party in parties for tensor in _tensors(party)):
            self.addresses.add(tensor.untyped_storage().data_ptr())
        gradients, unscaled = _gradients(parties), {}
        self._gradients += [gradient for _, gradient in gradients if gradient is not None]
        if not self._scope.is_capture:
            gradients = []
        elif isinstance(owner, GradScaler):
            unscaled = dict(owner._per_optimizer_states)
            owner._per_optimizer_states.clear()
        self.calls.append(call := Postponed(owner, method, args, kwargs, gradients, unscaled))
        return None if self._scope.is_capture else self._rehearse(call)

    def _rehearse(self, call: Postponed) -> Any:
        self.is_running = True
        try:
            return unwatched(
                partial(getattr(call.owner, call.method), *call.args, **call.kwargs), []
            )
        finally:
            self.is_running = False

    def take_gradients(self) -> list[Tensor]:
        """Those that the calls read, after the step."""
        gradients, self._gradients = self._gradients, []
        return gradients

    def outline(self) -> list[Any]:
        return [(id(call.owner), call.method) for call in self.calls]

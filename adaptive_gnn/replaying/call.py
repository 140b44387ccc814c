"""One call of a step, and a run of it under watch."""

from __future__ import annotations

import gc
import sys
import warnings
import weakref
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from functools import cached_property
from operator import is_
from typing import Any

import numpy as np
import torch
from torch import Tensor

from adaptive_gnn.device import scope
from adaptive_gnn.device.scope import Scope
from adaptive_gnn.replaying import cuda_graphs, graphs, modes, reasons, results, stores, trees
from adaptive_gnn.replaying.assignments import Assigned, Place, Table
from adaptive_gnn.replaying.constants import Constants
from adaptive_gnn.replaying.masks import Masks
from adaptive_gnn.replaying.padding.padded import Padded
from adaptive_gnn.replaying.padding.patterns import Sizes
from adaptive_gnn.replaying.ranges import Ranges
from adaptive_gnn.replaying.reach import Reach, location
from adaptive_gnn.replaying.returned import Returned
from adaptive_gnn.replaying.state import Assignment, State
from adaptive_gnn.replaying.tail import Tail
from adaptive_gnn.replaying.watch import Watch

_OUR_DOING = "This instance was constructed with capturable=True|Synchronization debug mode"


def _opening(ids: Container[int]) -> Callable[[Any, int], Any]:
    return lambda graph, _: graphs.parts_of(graph) if id(graph) in ids else None


class Call:
    def __init__(
        self,
        step: Callable[..., Any],
        args: Any,
        kwargs: dict[str, Any],
        open_graph: Callable[[Any, int], Any],
    ) -> None:
        self.step, self.args, self.kwargs = step, args, kwargs
        flat = trees.Flat((args, kwargs) if kwargs else args, open_graph)
        enclosing = modes.function_modes()
        self.tensors, self.objects = flat.tensors, flat.objects + enclosing
        self.containers, self.opened = flat.containers, flat.opened
        self.signature = (
            flat.outline,
            bool(kwargs),
            modes.read(),
            enclosing,
            cuda_graphs.backend.current_device(),
        )

    @cached_property
    def sizes(self) -> Sizes:
        return Sizes(self.signature, self.tensors)

    @cached_property
    def tables(self) -> list[Table]:
        tables: list[Table] = []
        for container in self.containers:
            if (kind := trees.kind_of(container.__class__)) == "stores":
                tables += container.stores
            elif kind == "mapping":
                tables.append(container)
        return tables + [table for parts in self.opened.values() for table in parts.tables()]

    def run(self) -> Any:
        return self.step(*self.args, **self.kwargs)

    def with_tensors(self, twins: dict[int, Tensor], numbers: Iterator[Any] | None = None) -> Call:
        """``twins`` replace the tensors that have their keys as ids."""
        if not twins:
            return self
        twins = dict(twins)
        args, kwargs = trees.rebuilt((self.args, self.kwargs), twins, numbers, self.opened)
        return Call(self.step, args, kwargs, _opening({id(twins[key]) for key in self.opened}))

    def again(self) -> Call:
        """With the arguments as they are now."""
        return Call(self.step, self.args, self.kwargs, _opening(self.opened))

    def state(self, refreshed: Sequence[int], reach: Reach) -> State:
        fixed = [tensor for i, tensor in enumerate(self.tensors) if i not in refreshed]
        return State(self.step, [*stores.with_keys(self.objects, self.containers), *fixed], reach)


@contextmanager
def warming_up() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", _OUR_DOING)
        yield


class Run:
    """What one call did. ``volatile`` are older storages that it writes, or that are refilled.

    ``expected`` is what the call before has reached. With a ``rehearsal``, it is the capture.
    ``padded`` is True in the rehearsals of a padded one.
    """

    def __init__(
        self,
        call: Call,
        refreshed: Sequence[int],
        volatile: Any,
        expected: Reach,
        rehearsal: Run | None = None,
        padded: Padded | bool = False,
    ) -> None:
        self.scope, self.reach = Scope(rehearsal is not None), Reach(expected.may_postpone)
        self.scope.volatile.update(volatile)
        self._given = weakref.WeakSet(volatile)
        masks = Masks(self.scope, rehearsal.watch.masks if rehearsal else None)
        returned = Returned(call.step, Call.run.__code__, self.scope.is_capture)
        tensors = [call.tensors[i] for i in refreshed]
        self.tail = Tail(self.scope, expected.finishers.values())
        ranges = Ranges(rehearsal.watch.ranges if rehearsal else None)
        constants = Constants(rehearsal.watch.constants if rehearsal else None)
        self.watch: Watch = Watch(
            self.scope, self.reach, tensors, masks, ranges, constants, returned, self.tail, padded
        )
        self._ending: list[Any] = []
        self.assignments: list[Assignment] = []
        self.places: list[Place] = []
        """Those in its arguments at which it has put tensors."""
        self.has_met_no_obstacle = False
        """While it ran. What it has changed or returned may still be one."""
        self._call: Call | None = call

    @property
    def volatile(self) -> list[Any]:
        return [*self._given, *self.watch.written]

    def repeats(self, earlier: Run) -> bool:
        """Where sizes change, so do the operations. They must still use the same lasting memory."""
        now, then = self.watch, earlier.watch
        if (self._ending, now.ranges.largest) != (earlier._ending, then.ranges.largest):
            return False
        if now.numbers is None:
            return now.trace == then.trace
        return (now.external.keys(), now.edited.keys()) == (
            then.external.keys(),
            then.edited.keys(),
        )

    def perform(self, state: State) -> tuple[Any, list[Tensor]]:
        """The result, and what it has put at ``places``.

        ``state`` holds before the call. An obstacle is left in the scope.
        """
        call, self._call = self._call, None
        assert call is not None
        assigned = Assigned(call, state)
        try:
            return self._perform(call, state, assigned), assigned.values
        finally:
            if self.scope.is_capture:
                assigned.undo()

    def _perform(self, call: Call, state: State, assigned: Assigned) -> Any:
        numpy_draws = _numpy_position()
        self.watch.streams = cuda_graphs.backend.current_streams()
        symbols = self.scope.padding and self.scope.padding.symbols
        recording = self.reach.recording(
            self.scope.note, self.watch.returned, self.tail, symbols and symbols.note_users_values
        )
        with (
            self._conditions(),
            self.tail.listening(),
            self.watch,
            self.scope.entered(),
            symbols or nullcontext(),
            recording,
        ):
            result = call.run()
        self.reach.settle_finishers(self.tail, state.reach.is_guess)
        self._ending += [
            *self.tail.outline(),
            *map(self.watch.note, self.tail.take_gradients()),
        ]
        self.has_met_no_obstacle = self.scope.obstacle is None
        if numpy_draws != _numpy_position():
            self.scope.note(reasons.NUMPY_RANDOM)
        try:
            with assigned.taken_back():
                self._check_effects(call, state)
            self.places = assigned.places
            self._ending += self.places
            self._check_result((result, assigned.values), state)
        except trees.Circular:
            self.scope.note(reasons.CIRCULAR)
        if len(self.watch.devices) != 1:
            self.scope.note(reasons.SEVERAL_DEVICES if self.watch.devices else reasons.NO_WORK)
        if any(pin.storage in self.watch.written for pin in self.scope.pins.values()):
            self.scope.note(scope.VOLATILE_INDEX)
        if self.reach.doubt:
            self.scope.note(self.reach.doubt)
        return result

    @contextmanager
    def _conditions(self) -> Iterator[None]:
        with ExitStack() as stack:
            # A finaliser could free another CUDA graph, and would count as the step's code.
            if gc.isenabled():
                gc.disable()
                stack.callback(gc.enable)
            # Casts of the weights that autocast keeps belong to one side of a capture.
            torch.clear_autocast_cache()
            stack.callback(torch.clear_autocast_cache)
            stack.enter_context(torch.autograd.set_multithreading_enabled(False))
            if hasattr(torch.compiler, "set_stance"):  # generated kernels cannot be watched
                stack.enter_context(torch.compiler.set_stance("force_eager"))
            stack.enter_context(warming_up())
            if not self.scope.is_capture:
                self._listen_for_waits()
                stack.enter_context(cuda_graphs.backend.warning_of_waits())
            yield

    def _listen_for_waits(self) -> None:
        show = warnings.showwarning

        def on_warning(message: Any, *details: Any) -> None:
            if cuda_graphs.WAIT_WARNING not in str(message):
                show(message, *details)
            elif scope.current() and not (self.watch.is_checking or self.tail.is_running):
                where = location(sys._getframe())
                self.scope.note(reasons.HOST_READ.format(what="a wait or a copy", where=where))

        warnings.filterwarnings("always", f".*{cuda_graphs.WAIT_WARNING}")
        warnings.showwarning = on_warning  # type: ignore[assignment]

    def _check_effects(self, call: Call, state: State) -> None:
        after = call.again()
        if after.signature[0] != call.signature[0] or not all(
            map(is_, after.tensors, call.tensors)
        ):
            self.scope.note(reasons.CHANGES_ARGUMENTS)
        elif after.signature != call.signature:
            self.scope.note(reasons.CHANGES_MODES)
        assignments = state.assignments()
        if isinstance(assignments, str):
            self.scope.note(reasons.SIDE_EFFECT.format(name=assignments))
        else:
            self.assignments = assignments
            self._ending += [assignment.outline() for assignment in assignments]
        if not self.scope.is_capture and (name := state.spaces.difference()):
            self.scope.note(reasons.SIDE_EFFECT.format(name=name))

    def _check_result(self, result: Any, state: State) -> None:
        flat = trees.Flat(result)
        for tensor in flat.tensors:
            if tensor.requires_grad and not (state.reaches(tensor) or results.is_spent(tensor)):
                self.scope.note(reasons.LIVE_RESULT)
            if not (state.reaches(tensor) or state.names.isdisjoint(vars(tensor))):
                self.scope.note(reasons.ATTRIBUTES)
        for value in flat.objects:
            if not isinstance(value, type | torch.SymInt) and not state.reaches(value):
                self.scope.note(reasons.ODD_RESULT.format(name=type(value).__name__))
        varies = self.watch.returned.has_read or self.watch.numbers is not None
        outline = len(flat.outline) if varies else flat.outline
        self._ending += [outline, *map(self.watch.note, flat.tensors)]


def _numpy_position() -> Any:
    state: Any = np.random.get_state(legacy=False)
    return repr({**state, "state": {k: np.asarray(v).tobytes() for k, v in state["state"].items()}})

"""A captured step: when it may stand in for a call, and what it has to do around the graph."""

from __future__ import annotations

from collections.abc import Sequence
from operator import is_
from typing import Any

import torch
from torch import Tensor

from adaptive_gnn import reporting
from adaptive_gnn.device.scope import Obstructed
from adaptive_gnn.graph.frozen import arrays_in
from adaptive_gnn.replaying import (
    assignments,
    bystanders,
    cuda_graphs,
    foreach,
    ranges,
    reasons,
    results,
)
from adaptive_gnn.replaying.call import Call, Run
from adaptive_gnn.replaying.outputs import Outputs
from adaptive_gnn.replaying.padding.padded import Padded
from adaptive_gnn.replaying.pins import Pins
from adaptive_gnn.replaying.state import State
from adaptive_gnn.reporting.counts import repeats, set_aside

_COUNTS = (reporting.operator_calls, reporting.fallback_calls)


def _outlines(run: Run) -> list[Any]:
    return [assignment.outline() for assignment in run.assignments]


def _buffer_for(tensor: Tensor) -> Tensor:
    """With the same strides, by which ``reshape`` and the like choose between view and copy."""
    buffer = tensor.new_empty_strided(tensor.shape, tensor.stride())
    _fill(buffer, tensor)
    return buffer


def _fill(buffer: Tensor, tensor: Tensor) -> None:
    strides = buffer.stride()
    if 0 in strides:  # it is expanded, and PyTorch will not write an element twice
        shape = ranges.unexpanded(buffer)
        buffer, tensor = buffer.as_strided(shape, strides), tensor.as_strided(shape, strides)
    buffer.copy_(tensor)


class Capture:
    """Making one leaves no trace: no kernel runs, and what Python did is undone.

    Raises :class:`Obstructed` if the step cannot be captured.
    """

    def __init__(
        self,
        call: Call,
        refreshed: Sequence[int],
        state: State,
        rehearsal: Run,
        padded: Padded | None,
    ) -> None:
        self.signature, self.state, self.replays, self._padded = call.signature, state, 0, padded
        self.other_largest = 0
        """The latest calls in a row that had another largest id than was captured."""
        self._fixed = [(i, t) for i, t in enumerate(call.tensors) if i not in refreshed]
        self._buffers = (
            padded.buffers(call) if padded else {i: _buffer_for(call.tensors[i]) for i in refreshed}
        )
        twins = {id(call.tensors[i]): buffer for i, buffer in self._buffers.items()}
        staged = padded.staged(call, twins) if padded else call.with_tensors(twins)
        run = Run(staged, refreshed, rehearsal.volatile, state.reach, rehearsal, padded or False)
        (device,) = rehearsal.watch.devices
        old_grads = [leaf.grad for leaf in state.leaves]
        outcome: list[Any] = []
        try:
            with bystanders.held_back(), set_aside(*_COUNTS) as self._counted:
                self._recording = cuda_graphs.backend.record(
                    lambda: outcome.append(run.perform(state)), device
                )
                self._check = None if run.scope.obstacle else self._record_check(run, device)
            run.watch.constants.fill()
            for key, used in [*run.reach.objects.items()] if padded else ():
                if state.reaches(used):  # at other sizes, a layer may take another route
                    del run.reach.objects[key]
            is_alike = (
                state.reach.covers(run.reach) and run.tail.outline() == rehearsal.tail.outline()
            )
            if run.scope.obstacle or not is_alike:
                raise Obstructed(run.scope.obstacle or reasons.UNSTEADY)
            self._adopt_gradients(old_grads, run)
            filled = [*self._filled, *(leaf for leaf, _ in self._long_gradients)]
            result, assigned = outcome.pop()
            self._places = run.places
            if self._places != rehearsal.places:
                raise Obstructed(reasons.UNSTEADY)
            result = (result, assigned) if assigned else result
            self._outputs = Outputs(result, staged, refreshed, filled, state, run.watch, padded)
            self._adopt_effects(run)
        except Obstructed as last:  # which the step may have met in handling an earlier one
            raise Obstructed(run.scope.obstacle or str(last)) from None
        except Exception as error:  # whatever it is, the eager call will meet it or do without
            first_line = str(error).strip().partition("\n")[0]
            failure = reasons.FAILED.format(error=f"{type(error).__name__}: {first_line}")
            raise Obstructed(run.scope.obstacle or failure) from error
        finally:
            if run.has_met_no_obstacle and bystanders.exist():
                state.undo(rehearsal.assignments)  # any other change is another thread's
            else:
                state.restore()
            for leaf, grad in zip(state.leaves, old_grads, strict=True):
                leaf.grad = grad
        rehearsal.reach.include_libraries(run.reach)
        self.state = call.state(refreshed, rehearsal.reach)
        """Free of what libraries ran only on a first call, and with what they ran only now."""
        if obstacle := self.state.obstacle or self.state.doubt:
            raise Obstructed(obstacle)
        if state.assignments() or _outlines(run) != _outlines(rehearsal):
            raise Obstructed(reasons.UNSTEADY)

    def _record_check(self, run: Run, device: torch.device) -> ranges.Check | None:
        assumed, padded = run.watch.ranges, self._padded
        try:
            if padded:
                padded.rows.forget()  # the check runs first
            real = padded.rows.filled if padded else Tensor.detach
            return (
                ranges.Check(assumed, device, real) if assumed.uses or assumed.conditions else None
            )
        finally:
            if padded:
                padded.end(self._buffers)

    def _adopt_gradients(self, old_grads: list[Tensor | None], run: Run) -> None:
        self._cleared: list[Tensor] = []
        self._long_gradients: list[tuple[Tensor, Tensor]] = []
        self._filled: list[Tensor] = []
        self._gradients: list[Tensor] = []
        self._readers: list[Tensor] = []
        self._read_gradients: list[Tensor] = []
        for leaf, old in zip(self.state.leaves, old_grads, strict=True):
            if old is not None and run.watch.has_used(old):
                self._readers.append(leaf)
                self._read_gradients.append(old)
            if leaf.grad is None and old is not None:
                self._cleared.append(leaf)
            elif leaf.grad is not None and leaf.grad is not old:
                if leaf.numel() >= foreach.LONG:
                    self._long_gradients.append((leaf, leaf.grad.detach()))
                else:
                    self._filled.append(leaf)
                    self._gradients.append(leaf.grad.detach())

    def _adopt_effects(self, run: Run) -> None:
        watch = run.watch
        self._assignments = run.assignments
        self._edited = [tensor for tensor in watch.edited.values() if not tensor.is_inference()]
        self._edited_addresses = {*watch.edited, *run.tail.addresses}
        self._tail = run.tail.calls
        self._used_addresses = set(watch.external)
        self._edited_arguments = [
            i for i, buffer in self._buffers.items() if buffer.untyped_storage() in watch.written
        ]
        if self._padded and self._edited_arguments:
            raise Obstructed(reasons.PADDED_EDIT)
        self._pins = Pins([p for p in run.scope.pins.values() if not watch.has_made(p.storage)])
        structure = (*run.scope.structure.values(), *self.state.structure)
        buffers = [buffer.untyped_storage() for buffer in self._buffers.values()]
        buffers += [self._padded.rows.counts.untyped_storage()] if self._padded else []
        buffers += (
            [] if (constants := watch.constants.memory) is None else [constants.untyped_storage()]
        )
        self._recording.storages = [*watch.external.values(), *arrays_in(structure), *buffers]
        gradients = [*self._gradients, *(gradient for _, gradient in self._long_gradients)]
        self.nbytes = sum(t.numel() * t.itemsize for t in (*gradients, *self._buffers.values()))
        """What it holds apart from the pool's temporaries."""

    def accepts(self, call: Call) -> bool:
        if not (self._padded.accepts(call) if self._padded else call.signature == self.signature):
            return False
        for i, tensor in self._fixed:
            if call.tensors[i] is not tensor:
                return False
        self._pins.read()  # which the GPU does while the state is compared
        return self.state.holds() and (
            not self._readers
            or all(map(is_, [leaf.grad for leaf in self._readers], self._read_gradients))
        )

    def edited_indices(self) -> list[Any]:
        """For the call that it has just accepted."""
        return self._pins.edited()

    def load(self, call: Call) -> str | None:
        """All that precedes the launch of a call that it accepts, but for the check of the
        structure. Gives the reason if the call has to run eagerly all the same."""
        if self._buffers and self._has_overlap(call):
            return reasons.OVERLAP
        if not all(self.state.names.isdisjoint(vars(call.tensors[i])) for i in self._buffers):
            return reasons.ATTRIBUTES
        if self._places and assignments.are_shared(call.tables, self._places, self.state):
            return reasons.CHANGES_ARGUMENTS
        self._recording.take_turn()
        if padded := self._padded:
            padded.load(call.tensors)
        else:
            for i, buffer in self._buffers.items():
                _fill(buffer, call.tensors[i])
        reason = self._check.objection(padded.length if padded else int) if self._check else None
        self.other_largest = self.other_largest + 1 if reason == reasons.OTHER_LARGEST else 0
        return reason

    def _has_overlap(self, call: Call) -> bool:
        """Whether copying the arguments would cut a link between tensors that an edit follows."""
        addresses = {i: call.tensors[i].untyped_storage().data_ptr() for i in self._buffers}
        if not self._edited_addresses.isdisjoint(addresses.values()):
            return True
        for i in self._edited_arguments:
            others = [t for t in (*call.tensors, *self.state.tensors) if t is not call.tensors[i]]
            if addresses[i] in self._used_addresses or any(
                addresses[i] == other.untyped_storage().data_ptr() for other in others
            ):
                return True
        return False

    def replay(self, call: Call) -> Any:
        """Of the call that was loaded last."""
        self._recording.replay()
        self.replays += 1
        try:
            for postponed in self._tail:
                postponed.run()
        finally:
            self._repeat_effects(call.tensors)
        result = self._outputs.of(call)
        if self._places:
            result, assigned = result
            assignments.put(call.tables, self._places, assigned)
        return result

    def _repeat_effects(self, tensors: list[Tensor]) -> None:
        for i in self._edited_arguments:
            tensors[i].copy_(self._buffers[i])
        if self._edited:
            results.count_edits(self._edited)
        for setter, owner, key, value in self._assignments:
            setter(owner, key, value)
        for leaf in self._cleared:
            leaf.grad = None
        for leaf, gradient in self._long_gradients:
            leaf.grad = gradient.clone()
        if self._filled:
            copies = torch._foreach_mul(self._gradients, 1)
            for leaf, gradient in zip(self._filled, copies, strict=True):
                leaf.grad = gradient
        repeats[self._counted] += 1

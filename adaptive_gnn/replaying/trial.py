"""The way from a call that has been seen once to its capture."""

from __future__ import annotations

import gc
import threading
import timeit
from operator import is_
from typing import Any

import torch

from adaptive_gnn.device.scope import Obstructed
from adaptive_gnn.replaying import reasons, results
from adaptive_gnn.replaying.call import Call, Run
from adaptive_gnn.replaying.capture import Capture
from adaptive_gnn.replaying.ledger import Ledger
from adaptive_gnn.replaying.padding.padded import Padded
from adaptive_gnn.replaying.padding.patterns import Pattern
from adaptive_gnn.replaying.pins import Pins, Refills
from adaptive_gnn.replaying.reach import Reach
from adaptive_gnn.replaying.state import State

_MAX_REHEARSALS, _MAX_OBSTRUCTED = 6, 2
_FIRST_REST, _REST_GROWTH = 64, 4


class Trial:
    """Calls that agree in their signature, their fixed tensors and the state before them.

    They are captured once two rehearsals in a row have met no obstacle and done the same. If that
    does not happen, they run eagerly for a while, and then for ever longer whiles.
    """

    def __init__(
        self,
        call: Call,
        refreshed: list[int],
        pattern: Pattern | None,
        reach: Reach,
        refills: Refills,
    ) -> None:
        self.signature, self.refreshed, self._refills = call.signature, refreshed, refills
        self.pattern = pattern
        """With one, it stands for the signature, and the capture is padded."""
        self._fixed = self._fixed_of(call)
        self._objects = call.objects  # held, since the signature has only their ids
        self.reach = reach
        self.state: State | None = None
        """None until it is needed, and when the step has run other code than it assumed."""
        self.calls = self.resting_until = self.last_seen = self.interval = 0
        self.reason: str | None = None
        self._rest = _FIRST_REST
        self._start_over()

    def _start_over(self) -> None:
        self.is_ready = self.has_begun = False
        self._last: Run | None = None
        self._seen: list[Any] = []
        self._rehearsals = self._obstructed = 0
        self._threads: set[int] = set()

    def _fixed_of(self, call: Call) -> list[Any]:
        return [tensor for i, tensor in enumerate(call.tensors) if i not in self.refreshed]

    @property
    def holds_objects(self) -> bool:
        """Any may be all that keeps a mini-batch in memory."""
        return self.state is not None or not all(isinstance(each, type) for each in self._objects)

    def has_arguments(self, call: Call, refreshed: list[int], pattern: Pattern | None) -> bool:
        if refreshed != self.refreshed or pattern is not self.pattern:
            return False
        if pattern is None and call.signature != self.signature:
            return False
        return all(map(is_, self._fixed_of(call), self._fixed))

    def state_before(self, call: Call) -> State:
        if self.state is None:
            self.state = call.state(self.refreshed, self.reach)
            if self.state.reads_finishers and not self.reach.is_guess:
                self.reach.may_postpone = False
                self.reach.finishers.clear()
                self.state = call.state(self.refreshed, self.reach)
        return self.state

    def refuse(self, reason: str) -> None:
        self.reason, self.resting_until = reason, self.calls + self._rest
        self._rest *= _REST_GROWTH
        self._refills.clear()  # they may be the cause, and may have come to rest by the next try
        self._start_over()

    def rehearse(self, call: Call) -> Any:
        """A real call, under watch. It leaves ``reason`` set if there is one to report."""
        state, last = self.state_before(call), self._last
        old_grads = [leaf.grad for leaf in state.leaves if leaf.grad is not None]
        volatile = [*self._refills.storages, *(last.watch.written if last else ())]
        run = Run(call, self.refreshed, volatile, state.reach, padded=self.pattern is not None)
        if any(call.tensors[i].requires_grad for i in self.refreshed):
            run.scope.note(reasons.NEW_LEAF)
        result, _ = run.perform(state)

        self._last, self._rehearsals = run, self._rehearsals + 1
        self._seen = [*self._seen[-1:], run.watch.numbers]
        self._threads.add(run.scope.thread)
        # Also after a call that ran more code, such as imports, whose state would slow the guards.
        is_exact = state.reach.covers(run.reach) and run.reach.covers(state.reach)
        if is_exact:
            run.scope.obstacle = state.obstacle or run.scope.obstacle or state.doubt
        else:
            self.state, self.reach = None, run.reach
        obstacle = run.scope.obstacle
        is_new = run.scope.has_prepared or set(run.reach.finishers) - set(state.reach.finishers)
        self.reason = None if is_new else obstacle
        self._obstructed += is_exact and self.reason is not None
        if obstacle is None and last is not None and last.scope.obstacle is None:
            self.is_ready = is_exact and run.repeats(last)
        if self._obstructed >= _MAX_OBSTRUCTED or (
            self._rehearsals >= _MAX_REHEARSALS and not self.is_ready
        ):
            uses_grads = is_exact and any(map(run.watch.has_used, old_grads))
            self.refuse(obstacle or (reasons.OLD_GRADIENTS if uses_grads else reasons.UNSTEADY))
        return result

    def capture(self, call: Call, ledger: Ledger) -> Capture | None:
        """None, with ``reason`` set, if it fails."""
        state, last = self.state_before(call), self._last
        assert last is not None
        leaves = [leaf for leaf in state.leaves if last.watch.has_used(leaf) and leaf.requires_grad]
        torch.clear_autocast_cache()
        try:
            if ledger.is_outweighed(min(timeit.repeat(state.holds, number=1, repeat=3))):
                raise Obstructed(reasons.TOO_MUCH_STATE)
            if last.watch.differentiates and results.are_held(leaves):
                gc.collect()
                if results.are_held(leaves):
                    raise Obstructed(reasons.LIVE_GRAPH)
            if self.pattern and state.reaches_any(torch.jit.ScriptFunction):
                raise Obstructed(reasons.SCRIPTED)
            (device,), pattern = last.watch.devices, self.pattern
            padded = Padded(pattern, call, self._seen, device) if pattern else None
            return Capture(call, self.refreshed, state, last, padded)
        except Obstructed as obstacle:
            self.refuse(str(obstacle))
        return None

    def knows_this_thread(self) -> bool:
        """A thread's first call creates handles of cuBLAS and the like, which no capture can."""
        return threading.get_ident() in self._threads or self._rehearsals >= _MAX_REHEARSALS

    def is_outdated(self) -> bool:
        """Whether an index has been edited since the last rehearsal."""
        edited = Pins(self._last.scope.pins.values()).read().edited() if self._last else []
        self._refills.note(edited)
        return bool(edited)

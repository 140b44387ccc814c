"""The threads of one epoch: one prepares the next hyperbatch, and one serves the current."""

from __future__ import annotations

import os
import threading
import traceback
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

from torch import Tensor

from adaptive_gnn.storage.loading.assembly import Assembler
from adaptive_gnn.storage.loading.crew import THREAD_NAME, Crew, Signals, Stopped
from adaptive_gnn.storage.loading.group import Sample
from adaptive_gnn.storage.loading.hyperbatch import Preparer
from adaptive_gnn.storage.loading.meter import Meter
from adaptive_gnn.storage.loading.schedule import Schedule
from adaptive_gnn.storage.loading.setup import Setup
from adaptive_gnn.storage.loading.spill import Spill


class Pipeline:
    """Runs one epoch. ``take`` gives the training loop its next mini-batch, or a thread's error."""

    def __init__(self, setup: Setup, schedule: Schedule, meter: Meter) -> None:
        self._setup, self._schedule, self._meter = setup, schedule, meter
        signals, plan = Signals(setup.recycler.changed), setup.plan
        self._changed, self._stop = signals.changed, signals.stop
        self._wait_for, self._post = signals.wait_for, signals.post
        space = plan.in_memory, plan.on_disk, setup.bounds.slab
        self._spill = Spill(*space, setup.spill_dir, meter, signals)
        self._prepared: deque[list[Sample]] = deque()
        """A hyperbatch stays here until the last of its mini-batches is put together."""
        self._ready: deque[tuple[Sample, dict[str, Tensor], Any]] = deque()
        self._threads: list[tuple[threading.Thread, threading.Event]] = []
        self._is_awaited = self._is_closed = False
        self._error: BaseException | None = None
        self._process = os.getpid()

    def start(self) -> None:
        for work in (self._prepare, self._serve):
            done = threading.Event()
            thread = threading.Thread(None, self._guard, THREAD_NAME, (work, done), daemon=True)
            self._threads.append((thread, done))
            thread.start()

    def take(self) -> tuple[Sample, dict[str, Tensor]]:
        if os.getpid() != self._process:
            raise RuntimeError("an epoch of a BlockLoader cannot continue in a forked process")
        with self._meter.timing("wait_seconds"), self._changed:
            self._is_awaited = True
            self._changed.notify_all()
            self._changed.wait_for(lambda: self._ready or self._stop.is_set())
            self._is_awaited = False
            if not self._ready:
                error, self._error = self._error, None
                raise error or RuntimeError("this epoch was ended by a later one of its loader")
            sample, tensors, event = self._ready.popleft()
            self._changed.notify_all()
        if self._setup.transfers is not None:
            self._setup.transfers.hand_over(event, tensors.values())
        self._meter.add(batches=1)
        return sample, tensors

    def close(self) -> None:
        if os.getpid() != self._process:
            return
        self._halt(None)
        if threading.current_thread().name.startswith(THREAD_NAME):
            return  # the garbage collector got here first, and a thread cannot wait for itself
        for thread, done in self._threads:
            if thread.ident is not None:
                done.wait()  # after Ctrl-C in join(), Python takes a running thread for ended
                thread.join()
        with self._changed:
            self._spill.close()
            self._prepared.clear()
            self._ready.clear()
            self._setup.recycler.clear()
            self._is_closed = True

    def give_way(self) -> None:
        """Ends this epoch for the next, which takes over the caches."""
        if os.getpid() != self._process and not self._is_closed:
            raise RuntimeError(
                "this process was forked during an epoch of this BlockLoader, whose caches may be "
                "half written; make a new loader here"
            )
        self.close()

    def _halt(self, error: BaseException | None) -> None:
        with self._changed:
            self._error = self._error or error
            self._stop.set()
            self._changed.notify_all()

    def _guard(self, work: Callable[[], None], done: threading.Event) -> None:
        try:
            work()
        except Stopped:
            pass
        except BaseException as error:  # noqa: BLE001  (take() raises it in the training loop)
            traceback.clear_frames(error.__traceback__)
            self._halt(error)
        finally:
            done.set()

    def _prepare(self) -> None:
        setup, plan, first = self._setup, self._setup.plan, 0
        wait = partial(self._wait_for, lambda: not self._prepared)
        with Crew(plan.readers, self._stop) as readers, Crew(plan.workers, self._stop) as workers:
            crews = readers, workers
            preparer = Preparer(setup, crews, self._meter, lambda: bool(self._prepared), wait)
            while first < len(self._schedule):
                self._wait_for(lambda: len(self._prepared) < 2)
                samples = preparer.prepare(self._schedule, first, self._spill)
                self._post(self._prepared.append, samples)
                first += len(samples)

    def _may_assemble(self) -> bool:
        """Whether another mini-batch has room. Those that the user holds count, but never stall."""
        has_room = len(self._ready) < self._setup.plan.live_batches - 1
        return has_room and (
            self._setup.recycler.has_room or (self._is_awaited and not self._ready)
        )

    def _serve(self) -> None:
        with Crew(self._setup.plan.servers, self._stop) as crew:
            assembler = Assembler(self._setup, self._spill, crew, self._meter)
            left = len(self._schedule)
            while left:
                self._wait_for(lambda: self._prepared)
                samples = self._prepared[0]
                for sample in samples:
                    self._wait_for(self._may_assemble)
                    self._post(self._ready.append, (sample, *assembler.assemble(sample)))
                    self._spill.free(sample.shelf)
                left -= len(samples)
                self._post(self._prepared.popleft)

"""One of `compare`'s two processes. It runs the script as `run` does, and records its steps."""

from __future__ import annotations

import os
import sys
import threading
from pathlib import Path
from typing import NoReturn

import adaptive_gnn as ag
from adaptive_gnn import patching
from adaptive_gnn.tools.cli.child_processes import patch_children
from adaptive_gnn.tools.cli.program import read_program
from adaptive_gnn.tools.comparing import records, watching
from adaptive_gnn.tools.comparing.records import Order
from adaptive_gnn.tools.comparing.watching.alignment import seed_everything
from adaptive_gnn.tools.comparing.watching.observer import Observer
from adaptive_gnn.tools.comparing.watching.taps import Taps

_SECONDS_TO_LEAVE = 5
_SIGNS_OF_NO_MEMORY = (
    "out of memory",
    "OutOfMemory",
    "MemoryError",
    "ALLOC_FAILED",
    "allocate memory",
)
_LONGEST_FAILURE = 300


def _failure(error: BaseException | None) -> str | None:
    if isinstance(error, SystemExit):
        if isinstance(error.code, int):
            return f"exit status {error.code}" if error.code else None
        return None if error.code is None else f"it exits with: {error.code}"
    return None if error is None else f"{type(error).__name__}: {error}".removesuffix(": ")


def _hide_watching(error: BaseException) -> None:
    """Cuts the frames that lie between the user's modules out of a traceback."""
    entry = error.__traceback__
    while entry is not None and (inner := entry.tb_next) is not None:
        if inner.tb_next and inner.tb_frame.f_globals.get("__package__") == watching.__name__:
            entry.tb_next = inner.tb_next
        else:
            entry = inner


class _Recording:
    def __init__(self, order: Order) -> None:
        self._order, self._process, self._is_saved = order, os.getpid(), False
        self.observer = Observer(order, self._stop)

    def _stop(self) -> NoReturn:
        """The script may catch the exit, or wait for threads that never end."""
        self.save(None)
        timer = threading.Timer(_SECONDS_TO_LEAVE, os._exit, [0])
        timer.daemon = True
        timer.start()
        sys.exit()

    def save(self, error: BaseException | None) -> None:
        if self._is_saved or os.getpid() != self._process:
            return
        self._is_saved, run = True, self.observer.finish()
        if failure := _failure(error) or run.failure:
            run.is_out_of_memory = any(sign in failure for sign in _SIGNS_OF_NO_MEMORY)
            run.failure = failure.splitlines()[0][:_LONGEST_FAILURE]
        records.save(self._order.path("run"), run)


def main(order: Order) -> None:
    program = read_program(order.arguments, order.is_module)
    assert program is not None
    if order.is_stock:
        patching.stay_stock()
    else:
        ag.patch()
    patch_children(strict=False, counts=None, stock=order.is_stock)
    recording = _Recording(order)
    Taps(recording.observer, order.is_stock).install()
    seed_everything(order.seed)
    try:
        program.run()
    except BaseException as error:
        recording.save(error)
        _hide_watching(error)
        raise
    recording.save(None)


if __name__ == "__main__":
    main(records.load(Path(sys.argv[1])))

"""Follows the Python side of one call: which code ran, and what it did that a replay would not."""

from __future__ import annotations

import enum
import inspect
import io
import logging
import os
import random
import sys
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from types import CodeType, FrameType
from typing import Any

import torch
from torch import Tensor

from adaptive_gnn.device import launcher
from adaptive_gnn.replaying import mentions, modes, native, reasons, stores, tail
from adaptive_gnn.replaying.origins import FRAMEWORKS, HELPERS, LAUNCHERS, OURS, is_library, package
from adaptive_gnn.replaying.returned import Returned
from adaptive_gnn.replaying.tail import Tail
from adaptive_gnn.replaying.unwatched import serve, unwatched
from cupy_kernels import runtime

_ENTRIES = frozenset(("forward", "step"))
_EXPORTS = frozenset(("_to_dlpack", "_to_dlpack_versioned", "__cuda_array_interface__"))
_WRITES = ("write", "writelines")
_FORMATS = ("format", "format_map")
_THREADS = ("threading", "concurrent", "multiprocessing")
_EFFECTS = {"_log": ("logging",), "start": _THREADS, "submit": _THREADS, "wait": _THREADS}
"""By function, the packages in which it has an effect that a capture would miss."""
_SEALED = frozenset(
    (
        ("adaptive_gnn.replaying.watch", "__torch_dispatch__"),
        ("adaptive_gnn.replaying.tail", "_rehearse"),
        ("importlib._bootstrap", "_find_and_load"),
        ("importlib._bootstrap", "_handle_fromlist"),
        ("importlib._bootstrap", "_lock_unlock_module"),
        ("_frozen_importlib", "_find_and_load"),
        ("warnings", "_showwarnmsg"),
        ("_py_warnings", "_showwarnmsg"),
    )
)
_IS_ENABLED_FOR = logging.Logger.isEnabledFor.__code__
_ENVIRON: Any = os.environ
_GET_VARIABLE, _LIST_VARIABLES = _ENVIRON.__getitem__.__code__, ("__iter__", "__len__", "__repr__")
_LOOKED_AT = {*_ENTRIES, *_EXPORTS, *_EFFECTS, *_LIST_VARIABLES, *tail.POSTPONED, *tail.IN_PLACE}
_LOOKED_AT.add(unwatched.__name__)

Code = dict[tuple[int, int], tuple[CodeType, dict[str, Any]]]
"""Code that ran, each with its globals, by the ids of both."""


class _Party(enum.IntEnum):
    """On whose behalf a frame runs."""

    USER = enum.auto()
    FRAMEWORK = enum.auto()
    US = enum.auto()
    NOBODY = enum.auto()
    """What is no part of the step, or is accounted for as a whole."""


def location(frame: FrameType | None) -> str:
    """The innermost line of the model or the step."""
    while frame is not None:
        code, name = frame.f_code, frame.f_globals.get("__name__")
        if not is_library(name) or (code.co_name in _ENTRIES and package(name) != "adaptive_gnn"):
            return f"{code.co_filename.rpartition('/')[2]}:{frame.f_lineno}"
        frame = frame.f_back
    return "the step"


class Reach:
    """The code that ran, and the modules, optimisers and parameters that were used."""

    def __init__(self, may_postpone: bool = True) -> None:
        self.may_postpone = may_postpone
        self.finishers: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        """Those whose calls are to be left out of a capture; see :mod:`.tail`."""
        self.code: Code = {}
        """The user's code that ran."""
        self.library_code: Code = {}
        self.objects: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self.readings: dict[Any, tuple[Callable[[], Any], str]] = {}
        """Questions that the step asked of the process, which can be asked again, with names."""
        self.names: set[str] = set()
        """The attributes that format strings read."""
        self.reflected: set[type] = set()
        """The classes of objects whose attributes a library went through for the user's code."""
        self.opens_stores = False
        """Whether the user's code got more out of a PyG ``Data`` than tensors and plain values."""
        self.doubt: str | None = None
        """An obstacle that is reported for want of a more telling one."""

    def covers(self, other: Reach) -> bool:
        """Whether all that ``other`` reached is here too.

        Libraries are left out, since they run other code in a capture than in a rehearsal.
        """
        return (
            self.code.keys() >= other.code.keys()
            and set(self.objects) >= set(other.objects)
            and set(self.finishers) >= set(other.finishers)
            and self.names >= other.names
            and self.reflected >= other.reflected
            and self.opens_stores >= other.opens_stores
        )

    def include_libraries(self, other: Reach) -> None:
        self.library_code.update(other.library_code)
        self.readings.update(other.readings)

    @property
    def is_guess(self) -> bool:
        """Before any rehearsal. Its finishers may then lack the scheduler that uses them."""
        return not (self.code or self.library_code)

    def settle_finishers(self, ending: Tail, were_guessed: bool) -> None:
        """After the call, from those that it has used."""
        self.may_postpone &= were_guessed or not ending.is_refused
        used = ending.used.values() if self.may_postpone else ()
        self.finishers = weakref.WeakValueDictionary({id(f): f for f in tail.finishers_among(used)})

    @contextmanager
    def recording(
        self,
        note: Callable[[str], None],
        returned: Returned,
        ending: Tail,
        show: Callable[[list[Any], Any], None] | None,
    ) -> Iterator[None]:
        """Profiles the block into this. ``note`` is told of obstacles, and ``show`` of the
        values that are passed or returned to a frame of the user's. Neither may raise."""
        parties = [_Party.US]
        kernel_runtime = [id(inspect.unwrap(f).__code__) for f in (launcher.enqueue, runtime.load)]
        routine: dict[tuple[int, int, int], _Party] = {}
        """Library functions of which a second call by the same party tells nothing new."""
        held: list[Any] = []

        def on_event(frame: FrameType, event: str, callee: Any) -> None:
            party = parties[-1]
            if event == "call":
                code = frame.f_code
                if known := routine.get((id(code), id(frame.f_globals), party)):
                    parties.append(known)
                    return
                if code is unwatched.__code__:
                    serve(frame.f_locals["work"], frame.f_locals["outcome"])
                is_launch = id(code) in kernel_runtime
                if party is not _Party.NOBODY:
                    ending.note_entry(frame, is_launch)
                is_sealed = party is _Party.NOBODY or is_launch
                parties.append(_Party.NOBODY if is_sealed else self._enter(frame, party, note))
                if _Party.USER not in (party, parties[-1]) and _is_routine(code) and not is_launch:
                    routine[id(code), id(frame.f_globals), party] = parties[-1]
                    held.append((code, frame.f_globals))
                if show and parties[-1] is _Party.USER:
                    show([*frame.f_locals.values()], frame)
            elif event == "return":
                if len(parties) > 1:
                    parties.pop()
                if show and parties[-1] is _Party.USER and party is not _Party.USER:
                    show([callee], frame.f_back)
                if parties[-1] is _Party.USER and _is_of_stores(frame):
                    self.opens_stores |= not stores.is_harmless(callee)  # which is the result
            elif event == "c_call" and party is not _Party.NOBODY:
                is_item = callee.__name__ == "item" and isinstance(callee.__self__, Tensor)
                if is_item and party is not _Party.US:
                    returned.last_item = id(frame), frame.f_lasti
                self._call(callee, frame, party, note)

        sys.setprofile(on_event)
        try:
            yield
        finally:
            sys.setprofile(None)

    def _enter(self, frame: FrameType, caller: _Party, note: Callable[[str], None]) -> _Party:
        code, names = frame.f_code, frame.f_globals
        module = str(names.get("__name__"))
        if (module, code.co_name) in _SEALED or self._is_question(frame, caller):
            return _Party.NOBODY
        if module.startswith("namedtuple_"):  # a constructor, which only packs its arguments
            return _Party.NOBODY
        self._check_entry(frame, module, note)
        key, home = (id(code), id(names)), package(module)
        if not is_library(module):
            self.code[key] = code, names
            self.opens_stores |= _is_of_stores(frame.f_back)
            return _Party.USER
        if home in FRAMEWORKS or caller is _Party.USER:
            self.library_code[key] = code, names
        if caller is _Party.USER and home in HELPERS and mentions.of(code).computes_attributes:
            self._note_reflection(frame)
        if home in OURS or caller is _Party.US:
            return _Party.US
        if home in LAUNCHERS:
            self.doubt = self.doubt or reasons.FOREIGN_KERNEL.format(where=location(frame))
        elif (module, code.co_name) == ("importlib", "import_module") and caller is _Party.USER:
            self._doubt("import_module()", frame)
        return _Party.FRAMEWORK if home in FRAMEWORKS else caller

    def _note_reflection(self, frame: FrameType) -> None:
        """Opens the classes that a helper has in hand, as ``dataclasses.astuple`` does."""
        for cls in map(type, frame.f_locals.values()):
            if not native.is_constant(cls) and not issubclass(cls, type):
                self.reflected.add(cls)

    def _is_question(self, frame: FrameType, caller: _Party) -> bool:
        """Records a look at the environment, or at whether a logger is on."""
        code = frame.f_code
        if caller is _Party.US:
            return False
        if code is _IS_ENABLED_FOR:
            logger, level = frame.f_locals["self"], frame.f_locals["level"]
            ask = partial(logger.isEnabledFor, level)
            self.readings[id(logger), level] = ask, f"the level of the logger {logger.name}"
        elif code is _GET_VARIABLE and isinstance(key := frame.f_locals["key"], str | bytes):
            ask = partial(_ENVIRON._data.get, _ENVIRON.encodekey(os.fsdecode(key)))
            self.readings[key] = ask, f"os.environ[{key!r}]"
        elif code.co_name in _LIST_VARIABLES and frame.f_globals is vars(os):
            self.readings[None] = _ENVIRON._data.copy, "os.environ"
        else:
            return False
        return True

    def _check_entry(self, frame: FrameType, module: str, note: Callable[[str], None]) -> None:
        code = frame.f_code
        if code.co_name in _EXPORTS:
            note(reasons.FOREIGN_KERNEL.format(where=location(frame)))
        elif package(module) in _EFFECTS.get(code.co_name, ()):
            what = f"{module}.{code.co_name.lstrip('_')}()"
            note(reasons.HOST_EFFECT.format(what=what, where=location(frame)))
        elif code.co_name in _ENTRIES and code.co_argcount:
            owner = frame.f_locals.get(code.co_varnames[0])
            if isinstance(owner, torch.nn.Module | torch.optim.Optimizer):
                self.objects[id(owner)] = owner
                if any(not group.get("capturable", True) for group in _groups(owner)):
                    note(reasons.NOT_CAPTURABLE.format(name=type(owner).__name__))

    def _call(
        self, callee: Any, frame: FrameType, party: _Party, note: Callable[[str], None]
    ) -> None:
        if reason := _obstacle(callee, frame):
            note(reason.format(what=f"{callee.__name__}()", where=location(frame)))
        elif party is _Party.US:
            return
        elif modes.is_other_setting(callee):
            self.readings[callee] = partial(modes.ask, callee), f"{callee.__name__}()"
        elif callee.__name__ in _FORMATS and isinstance(callee.__self__, str):
            self.names.update(mentions.in_template(callee.__self__) if party is _Party.USER else ())
        elif self.doubt is None:
            is_safe = native.is_safe if party is _Party.USER else native.is_safe_for_frameworks
            if not is_safe(callee):
                self._doubt(f"{callee.__name__}()", frame)

    def _doubt(self, what: str, frame: FrameType) -> None:
        self.doubt = self.doubt or reasons.UNKNOWN_CALL.format(what=what, where=location(frame))


def _is_routine(code: CodeType) -> bool:
    is_question = code is _IS_ENABLED_FOR or code is _GET_VARIABLE
    return not (is_question or code.co_name in _LOOKED_AT)


def _is_of_stores(frame: FrameType | None) -> bool:
    return frame is not None and stores.is_home(frame.f_globals.get("__name__"))


def _groups(owner: Any) -> list[dict[str, Any]]:
    return owner.param_groups if isinstance(owner, torch.optim.Optimizer) else []


def _obstacle(callee: Any, frame: FrameType) -> str | None:
    name, owner = callee.__name__, getattr(callee, "__self__", None)
    if name in ("tolist", "numpy"):
        return reasons.HOST_READ if isinstance(owner, Tensor) else None
    if name in _EXPORTS:
        return reasons.FOREIGN_KERNEL
    if name in ("_cuda_synchronize", "writerow", "writerows"):
        return reasons.HOST_EFFECT
    if name == "urandom":  # the seed of a new generator; a library may name a file with it
        caller = frame.f_back and frame.f_back.f_globals.get("__name__")
        return None if is_library(caller) else reasons.HOST_EFFECT
    if isinstance(owner, random.Random):  # but for the name of a file, as in loading a kernel
        caller = frame.f_back and frame.f_back.f_globals.get("__name__")
        return None if caller == "tempfile" else reasons.HOST_EFFECT
    if name in ("manual_seed", "seed", "set_state") and isinstance(owner, torch.Generator):
        return reasons.HOST_EFFECT
    is_output = callee is print or (name in _WRITES and isinstance(owner, io.IOBase))
    if is_output or getattr(callee, "__module__", None) == "time":
        return None if is_library(frame.f_globals.get("__name__")) else reasons.HOST_EFFECT
    return None

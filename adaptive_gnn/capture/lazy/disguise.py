"""Lets a tensor learn that native code is about to read it.

``to_dlpack``, ``other.data = x`` and compiled extensions call no ``__torch_function__`` and no
operator. But all native code asks ``isinstance(x, Tensor)`` before it takes ``x`` as a tensor, and
Python reads ``x.__class__`` to answer that whenever ``Tensor`` is not among the ancestors of
``type(x)``. So a class that hides this ancestor is told of every such reader, in time.
"""

from __future__ import annotations

import dis
import threading
from contextlib import suppress
from functools import lru_cache
from types import CodeType, FrameType

import torch
from torch import Tensor

set_class = vars(object)["__class__"].__set__
"""``x.__class__ = kind``, whatever ``x`` makes of that name."""


class Hiding(type(Tensor)):  # type: ignore[misc]
    """The type of a subclass of ``Tensor`` that can :meth:`hide_ancestor`."""

    def mro(cls) -> list[type]:
        return [kind for kind in super().mro() if kind is not Tensor or not cls.__mro__]

    def hide_ancestor(cls) -> None:
        """Takes ``Tensor`` out of the ancestors, where PyTorch wants it while the class is made."""
        kind: type = cls
        kind.__bases__ = kind.__bases__


class WithAttributes:
    """Supplies the ``__dict__`` that such a class would inherit from ``Tensor``."""


class Unveiled(Tensor):
    """The answer of a ``__class__`` that has just become ``Tensor``, which Python would ignore."""


def works() -> bool:
    """Whether this PyTorch asks before its native code reads a tensor."""
    asked = []

    class Probe(Tensor, metaclass=Hiding):
        @property  # type: ignore[misc]
        def __class__(self) -> type:
            asked.append(True)
            return Tensor

    Probe.hide_ancestor()
    probe = torch.empty(1, device="cpu")
    set_class(probe, Probe)
    with torch._C.DisableTorchFunction(), suppress(TypeError):
        torch._C._to_dlpack(probe)
        return bool(asked)
    return False


_ASK_FOR_THE_TYPE = (isinstance, torch.pow, torch.where)
"""PyTorch's two try an argument as a number before they call ``__torch_function__``."""
_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD")


def _end_of_call(instructions: list[dis.Instruction], start: int) -> int | None:
    """The instruction that calls what is loaded at ``start``, if no jump lies between them."""
    depth = 0
    for place in range(start, len(instructions)):
        instruction = instructions[place]
        if instruction.opcode in dis.hasjrel or instruction.opcode in dis.hasjabs:
            return None
        depth += dis.stack_effect(instruction.opcode, instruction.arg)
        name = instruction.opname
        if depth <= 1 and place > start and name not in (*_ATTRIBUTES, "EXTENDED_ARG"):
            return place if name.startswith("CALL") and depth == 1 else None
    return None


@lru_cache(maxsize=1024)
def _calls_of_globals(code: CodeType) -> dict[int, tuple[str, ...]]:
    """The names that lead to the callee, by the offset of the call; no names for ``.__class__``."""
    instructions = list(dis.get_instructions(code))
    calls: dict[int, tuple[str, ...]] = {}
    for start, first in enumerate(instructions):
        if first.opname == "LOAD_ATTR" and first.argval == "__class__":
            calls[first.offset] = ()
        if first.opname != "LOAD_GLOBAL" or (end := _end_of_call(instructions, start)) is None:
            continue
        names = [first.argval]
        while (step := instructions[start + len(names)]).opname in _ATTRIBUTES:
            names.append(step.argval)
        calls[instructions[end].offset] = tuple(names)
        if instructions[end - 1].opname == "PRECALL":  # Python 3.11 may call from there
            calls[instructions[end - 1].offset] = tuple(names)
    return calls


def global_callee(frame: FrameType) -> object:
    """What ``frame`` is calling, if it has named that as a global or an attribute of one."""
    if not (names := _calls_of_globals(frame.f_code).get(frame.f_lasti)):
        return None
    callee = frame.f_globals.get(names[0], frame.f_builtins.get(names[0]))
    for name in names[1:]:
        callee = getattr(callee, "__dict__", {}).get(name)
    return callee


class _Handover(threading.local):
    place: tuple[int, int, int] | None = None


_handover = _Handover()


def hand_over(frame: FrameType) -> None:
    """Says that a kernel is about to return such a tensor to ``frame``, which has called its
    operator. On the way the dispatcher asks whether it is a tensor, and reads nothing."""
    _handover.place = id(frame), id(frame.f_code), frame.f_lasti


def asks_only_for_the_type(frame: FrameType) -> bool:
    """Whether it is certain that what ``frame`` is doing reads no tensor's memory."""
    if frame.f_code.co_name == "__instancecheck__":
        return True
    if _handover.place == (id(frame), id(frame.f_code), frame.f_lasti):
        return True
    if _calls_of_globals(frame.f_code).get(frame.f_lasti) == ():
        return True
    callee = global_callee(frame)
    return any(callee is function for function in _ASK_FOR_THE_TYPE)

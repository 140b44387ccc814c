"""Numbers that a step reads from the GPU only to return them. They are read after the replay.

The step's own bytecode has to show that nothing else becomes of such a number. The capture then
gives the step a mark in its place, and finds that again in the result.
"""

from __future__ import annotations

import dis
import inspect
import re
from functools import lru_cache, partial
from types import CodeType, FrameType
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from adaptive_gnn.capture.lazy.disguise import global_callee

_FIRST_MARK = 0x5EED_0000_0001
"""Exact as a double, whichever of ``int`` and ``float`` the step asks for."""
_DECORATORS = ("torch.utils._contextlib", "torch.amp.autocast_mode")
_IDLE = ("NOP", "KW_NAMES", "EXTENDED_ARG", "NOT_TAKEN")
_COLLECTS = ("BUILD_TUPLE", "BUILD_LIST", "BUILD_CONST_KEY_MAP", "BUILD_MAP")
_COMPUTES = ("CALL", "BINARY_", "UNARY_", "COMPARE_OP", "BUILD_SLICE")
_LOADS = ("LOAD_CONST", "LOAD_SMALL_INT", "LOAD_GLOBAL", "LOAD_DEREF", "PUSH_NULL")
_ON_LOCALS = re.compile("(LOAD|STORE)_FAST")


class _Flow:
    """Which places on the stack, and which locals, hold the number or a container of it."""

    def __init__(self, stack: list[bool], variables: set[str]) -> None:
        self._stack, self._locals = stack, set(variables)
        self.holders = set(variables)
        """The locals that have held it at any time."""

    def _pop(self, count: int) -> list[bool]:
        return [self._stack.pop() if self._stack else False for _ in range(count)]

    def follow(self, steps: list[dis.Instruction]) -> list[dis.Instruction] | None:
        """What lies after the first return, if all before that passes."""
        for place, step in enumerate(steps):
            if step.opname.startswith("RETURN_"):
                return steps[place + 1 :]
            if not self._passes(step):
                break
        return None

    def _passes(self, step: dis.Instruction) -> bool:
        """False for an instruction that may look at the number, or that is not known."""
        name, effect = step.opname, dis.stack_effect(step.opcode, step.arg)
        if uses := _uses_of_locals(step):
            for kind, variable in uses:
                if kind == "LOAD":
                    self._stack.append(variable in self._locals)
                elif self._pop(1)[0]:
                    self._locals.add(variable)
                    self.holders.add(variable)
                else:
                    self._locals.discard(variable)
        elif name in _COLLECTS:
            items = self._pop(1 - effect)
            self._stack.append(any(items))
            return name != "BUILD_MAP" or not any(items[1::2])
        elif name == "SWAP":
            items = self._pop(step.argval)
            self._stack += [items[0], *items[-2:0:-1], items[-1]]
        elif name == "POP_TOP":
            self._pop(1)
        elif (pops := _pops(name, effect)) is None or any(self._pop(pops)):
            return False
        else:
            self._stack += [False] * (pops + effect)
        return True


def _uses_of_locals(step: dis.Instruction) -> list[tuple[str, str]]:
    kinds = _ON_LOCALS.findall(step.opname)
    return list(zip(kinds, step.argval if len(kinds) > 1 else [step.argval], strict=False))


def _pops(name: str, effect: int) -> int | None:
    if name in _IDLE or name in _LOADS:
        return 0
    if name in ("LOAD_ATTR", "LOAD_METHOD"):
        return 1
    if name == "PRECALL":
        return -effect
    return 1 - effect if name.startswith(_COMPUTES) else None


@lru_cache(maxsize=256)
def _only_returns(code: CodeType, offset: int) -> bool:
    """Whether the result of the call at ``offset`` goes straight on to be returned."""
    if code.co_flags & (inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR):
        return False
    steps, flow = list(dis.get_instructions(code)), _Flow([True], set())
    place = sum(step.offset <= offset for step in steps) - 1
    place += steps[place].opname == "PRECALL"  # Python 3.11 may call from there
    if not steps[place].opname.startswith("CALL") or {"locals", "vars"} & {*code.co_names}:
        return False
    if (rest := flow.follow(steps[place + 1 :])) is None:
        return False
    loads = {("LOAD", variable) for variable in flow.holders}
    return all(  # an exception may lead there
        _Flow([], flow.holders).follow(rest[i:]) is not None
        for i, step in enumerate(rest)
        if not loads.isdisjoint(_uses_of_locals(step))
    )


def _code_of(step: Any) -> CodeType | None:
    while isinstance(step, partial):
        step = step.func
    return getattr(inspect.unwrap(getattr(step, "__func__", step)), "__code__", None)


class Returned:
    """``runner`` is the code that calls ``step``."""

    def __init__(self, step: Any, runner: CodeType, is_capture: bool) -> None:
        self._code, self._runner, self._is_capture = _code_of(step), runner, is_capture
        self._tensors: dict[int, Tensor] = {}
        self.has_read = False
        self.last_item: tuple[int, int] | None = None
        """The frame and instruction that have last called ``Tensor.item``."""

    def _is_of_step(self, frame: FrameType) -> bool:
        caller = frame.f_back
        while caller is not None and caller.f_globals.get("__name__") in _DECORATORS:
            caller = caller.f_back
        return frame.f_code is self._code and caller is not None and caller.f_code is self._runner

    def serves(self, tensor: Tensor, frame: FrameType | None) -> bool:
        """``frame`` has called into PyTorch, which is now about to read ``tensor``."""
        if frame is None or tensor.numel() != 1 or not self._is_of_step(frame):
            return False
        is_direct = self.last_item == (id(frame), frame.f_lasti) or any(
            global_callee(frame) is kind for kind in (int, float)
        )
        is_real = tensor.dtype is not torch.bool and not tensor.is_complex()
        return is_direct and is_real and _only_returns(frame.f_code, frame.f_lasti)

    def read(self, tensor: Tensor) -> int | float:
        self.has_read = True
        if not self._is_capture:
            return tensor.item()
        mark = _FIRST_MARK + len(self._tensors)
        self._tensors[mark] = tensor.detach().clone()
        return float(mark) if tensor.is_floating_point() else mark

    def marks_in(self, result: Any) -> list[tuple[int | float, Tensor]]:
        """Each with the tensor that holds its number after a replay."""
        numbers = tree_leaves(result) if self._tensors else ()
        marks = [n for n in numbers if type(n) in (int, float) and n in self._tensors]
        return [(mark, self._tensors[int(mark)]) for mark in marks]

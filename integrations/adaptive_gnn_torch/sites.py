"""The place in the user's code that has called an operator, if Python code has called it at all.

A kernel sees the same frame whether Python has called its operator, or a composite operator,
TorchScript or an extension has. Only the instruction that the frame is at tells them apart.
"""

from __future__ import annotations

import dis
import os
import sys
from inspect import getattr_static
from types import CodeType, FrameType
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from adaptive_gnn.frames import local

SUBSCRIPT = "[]"

_LIBRARIES = {"torch", "torch_geometric", "torch_scatter", "dgl", "cupy_kernels", "adaptive_gnn"}
_LIBRARIES |= {f"adaptive_gnn_{name}" for name in ("torch", "pyg", "dgl")}
"""The frameworks have seams of their own, and get here with what those have left to stock code."""
_MODELS, _LAYERS = "torch_geometric.nn.models.", "torch_geometric.nn.conv."
_RELAYS = {
    ("torch.utils._device", "__torch_function__"),
    ("adaptive_gnn.replaying.padding.symbols", "__torch_function__"),
    ("torch_geometric.hash_tensor", "_new_index_select"),
    *[("adaptive_gnn.capture.lazy.tensor", n) for n in ("_call", "method", "__torch_function__")],
}
"""These pass a call on and return its result: for a default device, for a padded replay, for PyG's
own tensors, and for a lazy tensor that has just become plain."""
_TRANSFORMS = {"torch.jit._trace", "torch._vmap_internals"}
_TRANSFORMS |= {f"torch._functorch.{m}" for m in ("vmap", "eager_transforms", "autograd_function")}

_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD")
_VARIABLES = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF", "LOAD_FAST")
_JUMPS = {*dis.hasjrel, *dis.hasjabs}
_MOST_SITES = 2**14
_UNKNOWN = object()
_VMAP_MODE = torch._C._dispatch_key_parse("VmapMode")


class Site:
    __slots__ = ("callee", "code", "is_graph_code", "is_relay", "refuted", "where")

    def __init__(self, frame: FrameType) -> None:
        self.code = frame.f_code  # which keeps its id from being used again
        self.callee = _callee(frame) if _is_forward(frame) or not _is_library(frame) else None
        """The name of the function of PyTorch's that is called here; None in a library."""
        self.where = f"{self.code.co_filename.removeprefix(_folder)}:{frame.f_lineno}"
        self.is_relay = (_module(frame), self.code.co_name) in _RELAYS
        self.is_graph_code = False
        self.refuted: set[Any] = set()
        """Signs of graph code that took a wait for the device to check, and proved false."""


_sites: dict[tuple[int, int], Site] = {}
_folder = os.path.join(os.path.abspath(sys.path[0] if sys.path else os.sep), "")


def of(frame: FrameType) -> Site:
    key = id(frame.f_code), frame.f_lasti
    site = _sites.get(key)
    if site is None:
        if len(_sites) >= _MOST_SITES:
            _sites.clear()
        site = _sites[key] = Site(frame)
    return of(frame.f_back) if site.is_relay and frame.f_back else site


def forget() -> None:
    _sites.clear()


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _is_library(frame: FrameType) -> bool:
    module = _module(frame)
    if module.partition(".")[0] in _LIBRARIES:
        return not module.startswith(_MODELS)
    return frame.f_code.co_filename.startswith("<eval_with_key>")  # a recorded program


def _is_forward(frame: FrameType) -> bool:
    """Of one of PyG's layers. What it gathers beside ``propagate`` has passed no seam."""
    return frame.f_code.co_name == "forward" and _module(frame).startswith(_LAYERS)


def outside_torch(frame: FrameType) -> Site:
    """The site that has called into PyTorch, whose operators may have called one another."""
    while _module(frame).startswith(("torch.", "adaptive_gnn_torch.kernels")) and frame.f_back:
        frame = frame.f_back
    return of(frame)


def frame_of_user(frame: FrameType) -> FrameType:
    """The innermost one outside the libraries."""
    while _is_library(frame) and frame.f_back:
        frame = frame.f_back
    return frame


def is_transformed(frame: FrameType | None) -> bool:
    """Whether a transform or a tracer has passed the call on. By then it has switched itself off,
    but it is still going to read the result."""
    while frame is not None:
        if frame.f_globals.get("__name__") in _TRANSFORMS:
            return True
        frame = frame.f_back
    return torch._C._dispatch_tls_is_dispatch_key_included(_VMAP_MODE)


def _steps(code: CodeType) -> list[dis.Instruction]:
    return [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]


def _load_of_callee(steps: list[dis.Instruction], call: int) -> int | None:
    """The instruction that loads what is called, if no jump lies between them."""
    name = steps[call].opname
    has_one_slot = sys.version_info < (3, 11) and name != "CALL_METHOD"
    depth = 0 if has_one_slot else -1  # above the callee's slots, once the call has returned
    for place in range(call, 0, -1):
        step = steps[place]
        if step.opcode in _JUMPS or step.is_jump_target:
            return None
        depth -= dis.stack_effect(step.opcode, step.arg)
        if depth <= 0 and steps[place - 1].opname != "PRECALL":
            return place - 1 if depth == 0 else None
    return None


def _value(frame: FrameType, steps: list[dis.Instruction], place: int) -> Any:
    """What a name, or a chain of attributes, stands for. It runs none of the user's code."""
    step = steps[place]
    if step.opname in _ATTRIBUTES:
        if (owner := _value(frame, steps, place - 1)) is _UNKNOWN:
            return owner
        children = vars(owner).get("_modules", {}) if issubclass(type(owner), Module) else {}
        if step.argval in children:
            return children[step.argval]
        return getattr_static(owner, step.argval, _UNKNOWN)
    if not step.opname.startswith(_VARIABLES):
        return _UNKNOWN
    name = step.argval if isinstance(step.argval, str) else step.argval[-1]
    value = _UNKNOWN if step.opname == "LOAD_GLOBAL" else local(frame, name, _UNKNOWN)
    return frame.f_globals.get(name, _UNKNOWN) if value is _UNKNOWN else value


def _callee(frame: FrameType) -> str:
    """Empty if it is not known."""
    steps = _steps(frame.f_code)
    place = sum(step.offset <= frame.f_lasti for step in steps) - 1  # a cache may follow a call
    step = steps[place]
    if step.opname == "BINARY_SUBSCR" or (step.opname, step.argrepr) == ("BINARY_OP", SUBSCRIPT):
        return SUBSCRIPT
    place += step.opname == "PRECALL"  # Python 3.11 may call from there
    if not steps[place].opname.startswith("CALL"):
        return ""
    if (load := _load_of_callee(steps, place)) is None:
        return ""
    name, callee = str(steps[load].argval), _value(frame, steps, load)
    if callee is _UNKNOWN:
        if steps[load].opname not in _ATTRIBUTES:
            return ""
        owner = _value(frame, steps, load - 1)
        is_computed = owner is _UNKNOWN or type(owner) is property
        return name if is_computed else ""
    owners = torch, torch._C._VariableFunctions, Tensor
    return name if any(callee is getattr(o, name, None) for o in owners) else ""

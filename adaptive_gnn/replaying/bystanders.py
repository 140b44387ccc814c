"""Holds other threads back, during a capture, from the few calls that it would break.

PyTorch before 2.13 raises if one draws random numbers on the GPU meanwhile, and CUDA if one waits
for the whole device. They wait at the door instead, and all their other work goes on.
"""

from __future__ import annotations

import re
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import BuiltinFunctionType, CodeType, MethodDescriptorType
from typing import Any

import torch

from adaptive_gnn.device.scope import Obstructed
from adaptive_gnn.replaying import reasons

_CLASHES = re.compile(
    "rand|normal|uniform|dropout|bernoulli|multinomial|poisson|exponential|geometric|cauchy|"
    "binomial|gamma|dirichlet|rrelu|scaled_dot_product|^(lstm|gru|rnn_)|^run_backward$|"
    "^(manual_)?seed$|^[gs]et_(state|offset)$|_synchronize|emptyCache|^replay$"
)
_LONGEST_WAIT = 30.0
"""In seconds, for a thread that holds a lock which the step needs."""
_SETTLING = 0.02
"""In seconds, for the calls that were past the door."""


def exist() -> bool:
    return len(sys._current_frames()) > 1


def _clashes(callee: Any) -> bool:
    cls = type(callee)
    if cls not in (BuiltinFunctionType, MethodDescriptorType, torch._ops.OpOverloadPacket):
        return False
    owner = getattr(callee, "__objclass__", callee)
    home = getattr(owner, "__module__", None) or type(getattr(callee, "__self__", None)).__module__
    return str(home).startswith("torch") and bool(_CLASHES.search(callee.__name__))


def check_draws(device: torch.device) -> None:
    """Raises if a thread that is not held back is drawing from this GPU's generator."""
    if exist() and torch.__version__ < "2.13":
        generator = torch.cuda.default_generators[device.index]
        offset = generator.get_offset()
        time.sleep(_SETTLING)
        if generator.get_offset() != offset:
            raise Obstructed(reasons.OTHER_DRAWS)


@contextmanager
def held_back() -> Iterator[None]:
    """Holds other threads' clashing calls. Before 3.12, Python cannot watch a running thread."""
    monitoring: Any = getattr(sys, "monitoring", None)
    tools = [tool for tool in (4, 3) if monitoring and monitoring.get_tool(tool) is None]
    if not tools or not exist():
        yield
        return
    capturer, is_over = threading.get_ident(), threading.Event()

    def on_call(code: CodeType, offset: int, callee: Any, first: Any) -> None:
        if threading.get_ident() != capturer and _clashes(callee):
            is_over.wait(_LONGEST_WAIT)

    tool, call = tools[0], monitoring.events.CALL
    monitoring.use_tool_id(tool, "adaptive_gnn")
    try:
        monitoring.register_callback(tool, call, on_call)
        monitoring.set_events(tool, call)
        time.sleep(_SETTLING)
        yield
    finally:
        is_over.set()
        monitoring.set_events(tool, 0)
        monitoring.register_callback(tool, call, None)
        monitoring.free_tool_id(tool)

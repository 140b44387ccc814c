"""When a kernel of ours may be taken out of PyTorch's dispatcher."""

from __future__ import annotations

import sys
import threading
from types import FrameType


def _may_be_in_operator(frame: FrameType | None) -> bool:
    """For a thread's innermost frame. One that is idle waits in the standard library."""
    if frame and str(frame.f_globals.get("__name__")).partition(".")[0] in sys.stdlib_module_names:
        return False
    while frame and not {"torch", "Tensor"} & frame.f_globals.keys():
        frame = frame.f_back
    return frame is not None


def is_removal_safe() -> bool:
    """The dispatcher takes no lock to call a kernel, so removing one can fail another's call."""
    frames = sys._current_frames()
    del frames[threading.get_ident()]
    return not any(map(_may_be_in_operator, frames.values()))

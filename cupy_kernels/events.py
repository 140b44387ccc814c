"""CUDA events on raw streams, which cost the host less than PyTorch's."""

from __future__ import annotations

from functools import partial


class Event:
    def __init__(self, device: int) -> None:
        import cupy
        from cupy_backends.cuda.api import runtime

        with cupy.cuda.Device(device):
            self._event = cupy.cuda.Event(disable_timing=True)
        self.record = partial(runtime.eventRecord, self._event.ptr)
        """Takes a stream of the event's device, which must be current."""
        self.wait = partial(runtime.eventSynchronize, self._event.ptr)

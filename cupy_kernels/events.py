"""CUDA events on raw streams, which cost the host less than PyTorch's."""

from __future__ import annotations

from functools import partial


class Event:
    """Its methods take streams of its device, which must be current."""

    def __init__(self, device: int) -> None:
        import cupy
        from cupy_backends.cuda.api import runtime

        with cupy.cuda.Device(device):
            self._event = cupy.cuda.Event(disable_timing=True)
        self._hold_back = runtime.streamWaitEvent
        self.record = partial(runtime.eventRecord, self._event.ptr)
        self.wait = partial(runtime.eventSynchronize, self._event.ptr)

    def fork(self, stream: int, other: int) -> None:
        """Has ``other`` follow what ``stream`` has queued so far."""
        self.record(stream)
        self._hold_back(other, self._event.ptr)

"""Lets every CUDA stream read cached arrays, whichever stream made them.

While each array stays on its own stream, that stream's order keeps everything right. Once several
streams have called us and structure may pass between them, two rules hold on that device. An array
is complete before it is cached. And it is recorded on all those streams, so that PyTorch does not
reuse its memory under a queued read.
"""

from __future__ import annotations

import threading
import weakref
from collections import defaultdict
from typing import Any

import torch
from torch import Tensor

from adaptive_gnn.device import mode

joined: dict[tuple[int, int], bool] = {}
"""For each device and raw stream but the default one, whether PyTorch owns the stream."""

_lock = threading.RLock()


class _Device:
    def __init__(self) -> None:
        self.storages: weakref.WeakSet[Any] = weakref.WeakSet()
        self.is_shared = False
        self.waiting: list[Any] = []
        """The streams that have joined and are no ``readers`` yet."""
        self.readers: list[Any] = []
        """Those on which every array is recorded. None stands for all that are not PyTorch's."""


_devices: defaultdict[int, _Device] = defaultdict(_Device)


def _finish_all_work(device: int) -> None:
    if not mode.is_capturing(device):
        torch.cuda.synchronize(device)


def _record(array: Tensor, reader: Any) -> None:
    """Another library may destroy its stream before the array is freed, so that is not named."""
    if reader is None:
        weakref.finalize(array.untyped_storage(), _finish_all_work, array.get_device())
    else:
        array.record_stream(reader)


def _admit_waiting(state: _Device, device: int) -> None:
    if not state.readers and state.waiting:
        state.waiting.append(torch.cuda.default_stream(device))
        for stream in filter(None, state.waiting):
            stream.synchronize()
    for storage in list(state.storages) if state.waiting else ():
        array = torch.empty(0, device=storage.device).set_(storage)
        for stream in state.waiting:
            _record(array, stream)
    state.readers += state.waiting
    state.waiting, state.is_shared = [], True


def join(device: int) -> None:
    """Notes the current stream. A capture needs nothing, since it begins on an idle device."""
    if mode.is_capturing(device):
        return
    stream = torch.cuda.current_stream(device)
    key, is_owned = (device, stream.cuda_stream), stream.stream_id != stream.cuda_stream
    with _lock:
        state = _devices[device]
        if key not in joined and (is_owned or None not in state.readers):
            state.waiting.append(stream if is_owned else None)
        if state.is_shared or not is_owned:  # one handle of another library may name many streams
            _admit_waiting(state, device)
        joined[key] = is_owned


def share(device: int) -> None:
    """Call before structure is read on another stream than made it, or where that is not known."""
    if device >= 0 and not _devices[device].is_shared:
        with _lock:
            if not (_devices[device].waiting and mode.is_capturing(device)):
                _admit_waiting(_devices[device], device)


def publish(array: Tensor) -> Tensor:
    """Call once the work that fills an array is queued, and before it goes into a cache."""
    if not array.is_cuda:
        return array
    device = array.get_device()
    with _lock:
        state = _devices[device]
        state.storages.add(array.untyped_storage())
        readers = state.readers.copy()
    if readers:
        for reader in readers:
            _record(array, reader)
        torch.cuda.current_stream(device).synchronize()
    return array

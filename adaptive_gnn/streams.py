"""Lets every CUDA stream read cached arrays, whichever stream made them.

While only the default stream has called us, its order keeps everything right. Once another one
joins, two rules hold on that device. An array is complete before it is cached. And it is recorded
on every stream that has joined, so that PyTorch does not reuse its memory under a queued read.
"""

from __future__ import annotations

import threading
import weakref
from collections import defaultdict
from typing import Any

import torch
from torch import Tensor

joined: dict[tuple[int, int], bool] = {}
"""For each device and raw stream but the default one, whether PyTorch owns the stream."""

_lock = threading.RLock()


class _Sharing:
    def __init__(self) -> None:
        self.storages: weakref.WeakSet[Any] = weakref.WeakSet()
        self.readers: list[Any] = []
        """Empty until a stream joins. None stands for all that PyTorch does not own."""


_of_devices: defaultdict[int, _Sharing] = defaultdict(_Sharing)


def _finish_all_work(device: int) -> None:
    if not torch.cuda.is_current_stream_capturing():
        torch.cuda.synchronize(device)


def _record(array: Tensor, reader: Any) -> None:
    """Another library may destroy its stream before the array is freed, so that is not named."""
    if reader is None:
        weakref.finalize(array.untyped_storage(), _finish_all_work, array.get_device())
    else:
        array.record_stream(reader)


def join(device: int) -> None:
    """Admits the current stream. A capture needs nothing, since it begins on an idle device."""
    if torch.cuda.is_current_stream_capturing():
        return
    stream = torch.cuda.current_stream(device)
    is_owned = stream.stream_id != stream.cuda_stream
    reader = stream if is_owned else None
    with _lock:
        sharing = _of_devices[device]
        if not sharing.readers:
            sharing.readers.append(torch.cuda.default_stream(device))
            sharing.readers[0].synchronize()
        if not any(known is reader or (is_owned and reader == known) for known in sharing.readers):
            sharing.readers.append(reader)
            for storage in list(sharing.storages):
                _record(torch.empty(0, device=storage.device).set_(storage), reader)
        joined[device, stream.cuda_stream] = is_owned


def publish(array: Tensor) -> Tensor:
    """Call once the work that fills an array is queued, and before it goes into a cache."""
    if not array.is_cuda:
        return array
    device = array.get_device()
    with _lock:
        sharing = _of_devices[device]
        sharing.storages.add(array.untyped_storage())
        readers = sharing.readers.copy()
    if readers:
        for reader in readers:
            _record(array, reader)
        torch.cuda.current_stream(device).synchronize()
    return array

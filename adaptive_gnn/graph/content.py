"""Digests of an index's ids, by which it is recognised however it has been written to."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence

import torch
from torch import Tensor

from adaptive_gnn.device import devices, launcher
from adaptive_gnn.graph.digest import digest
from adaptive_gnn.graph.survey import ids_kernel
from cupy_kernels.events import Event
from cupy_kernels.geometry import MAX_DIGEST_BLOCKS, digest_blocks


class _Mailbox:
    """Host memory that a kernel fills, and the event that tells when it has."""

    def __init__(self, device: int) -> None:
        size, is_real = 2 * 8 * MAX_DIGEST_BLOCKS, device >= 0
        memory = torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=is_real)
        self.address, self.content = memory.data_ptr(), memory.numpy().data
        self._device, self._event = device, Event(device) if is_real else None
        self._is_awaited = False

    def send(self, dtype: torch.dtype, blocks: int, words: list[int]) -> None:
        if self._is_awaited:  # a reading was given up
            self.wait()
        run, device = ids_kernel("digest_ids", dtype, self._device)

        def launch_and_record(blocks: int, stream: int, words: list[int]) -> None:
            run(blocks, stream, words)
            if self._event is not None:
                self._event.record(stream)

        self._is_awaited = True
        launcher.enqueue(launch_and_record, device, blocks, devices.current_stream(device), words)

    def wait(self) -> None:
        if self._is_awaited and self._event is not None:
            self._event.wait()
        self._is_awaited = False


_spare: defaultdict[int, list[_Mailbox]] = defaultdict(list)


class Reading:
    """The digest of an index, or of each row of an ``edge_index``, as it is at this point of the
    stream. On a GPU it is only queued, and work that is queued next does not delay it."""

    __slots__ = ("_digests", "_home", "_mailbox", "_rows", "_size")

    def __init__(self, index: Tensor) -> None:
        self._mailbox: _Mailbox | None = None
        shape, strides = index.shape, index.stride()
        count, rows = shape[-1], len(shape)
        if not count:
            self._digests: Sequence[Hashable] = [None] * rows
        elif devices.is_on_host(index):
            self._digests = [digest(row) for row in (index.unbind() if rows == 2 else (index,))]
        else:
            device, blocks = index.get_device(), digest_blocks(count)
            self._home, self._rows, self._size = _spare[device], rows, 8 * blocks
            try:
                mailbox = self._mailbox = self._home.pop()
            except IndexError:
                mailbox = self._mailbox = _Mailbox(device)
            words = [index.data_ptr(), mailbox.address, strides[0], strides[-1], count, blocks]
            mailbox.send(index.dtype, rows * blocks, words)

    def digests(self) -> Sequence[Hashable]:
        """Waits for them."""
        if (mailbox := self._mailbox) is not None:
            mailbox.wait()
            content, size = mailbox.content, self._size
            self._digests = [
                content[i * size : (i + 1) * size].tobytes() for i in range(self._rows)
            ]
            self._mailbox = None
            self._home.append(mailbox)
        return self._digests

    def __del__(self) -> None:
        if self._mailbox is not None:
            self._home.append(self._mailbox)

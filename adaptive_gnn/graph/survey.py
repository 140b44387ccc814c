"""Turns a user's index tensors into :class:`Ids`, with one wait for the device."""

from __future__ import annotations

import torch
from torch import Tensor

from adaptive_gnn.device import devices, launcher
from adaptive_gnn.graph.ids import NARROW_LIMIT, Ids, building
from adaptive_gnn.graph.usage import Usage
from cupy_kernels.geometry import survey_blocks
from cupy_kernels.source import ids_source


def ids_kernel(name: str, dtype: torch.dtype, device: int) -> launcher.Kernel:
    return launcher.load(ids_source, device, name, dtype)


def _findings_on_gpu(rows: Tensor, narrow: Tensor) -> list[list[int]]:
    device, (num_rows, count) = rows.get_device(), rows.shape
    findings = torch.zeros((num_rows, 3), dtype=torch.int64, device=rows.device)
    blocks = survey_blocks(count)
    words = [rows.data_ptr(), narrow.data_ptr(), findings.data_ptr(), *rows.stride(), count, blocks]
    launcher.launch(ids_kernel("survey_ids", rows.dtype, device), num_rows * blocks, words)
    return findings.tolist()


def _findings_on_cpu(rows: Tensor, narrow: Tensor) -> list[list[int]]:
    narrow.copy_(rows)
    findings = []
    for row in rows:
        lowest, highest = map(int, row.aminmax())
        findings.append([highest, -min(lowest, 0), int((row[:-1] > row[1:]).any())])
    return findings


def survey(rows: Tensor, usage: Usage | None = None) -> list[Ids]:
    """The ids in each row of a matrix. Their range is found here and judged by the caller."""
    count, usage = rows.shape[1], usage or Usage()
    with building(rows):
        narrow = torch.empty(rows.shape, dtype=torch.int32, device=rows.device)
        if count == 0:
            return [Ids(values, 0, -1, True, usage) for values in narrow]
        find = _findings_on_cpu if devices.is_on_host(rows) else _findings_on_gpu
        findings = find(rows, narrow)
        surveyed = []
        for i, (highest, below_zero, unordered) in enumerate(findings):
            if max(count, highest, abs(below_zero)) < NARROW_LIMIT:
                values = narrow[i]
            else:
                values = rows[i].to(torch.int64, copy=True, memory_format=torch.contiguous_format)
            surveyed.append(Ids(values, -abs(below_zero), highest, not unordered, usage))
        return surveyed


def expand_offsets(bounds: Ids, count: int, name: str) -> Ids:
    """The row of each of ``count`` items, from the offsets at which the rows start."""
    offsets = bounds.values
    if bounds.count == 0:
        raise ValueError(f"{name} is empty, but needs one entry more than there are rows")
    if not bounds.ascending:
        at = int((offsets[:-1] > offsets[1:]).nonzero()[0])
        raise ValueError(f"{name} must not decrease, got {offsets[at : at + 2].tolist()} at {at}")
    if (first := int(offsets[0])) != 0 or bounds.highest != count:
        raise ValueError(f"{name} must run from 0 to {count}, got {first} to {int(offsets[-1])}")
    dtype = torch.int32 if max(count, bounds.count) < NARROW_LIMIT else torch.int64
    with building(offsets):
        values = torch.repeat_interleave(offsets.diff().to(dtype), output_size=count)
    return Ids(values, 0, bounds.count - 2, True)

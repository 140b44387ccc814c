"""``Batch.to`` and ``Batch.cuda``: one wait, with what the host finds in each index."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Batch
from torch_geometric.data.data import BaseData

from adaptive_gnn import reporting
from adaptive_gnn.capture.seams import Declined, Seam
from adaptive_gnn.device import mode
from adaptive_gnn.graph import records
from adaptive_gnn.graph.ids import NARROW_LIMIT
from adaptive_gnn.graph.written import Written
from adaptive_gnn.ir.operator import INDEX_DTYPES
from adaptive_gnn.planning import policy
from adaptive_gnn_pyg.batching.arrays import bits_of, is_array, is_plain
from adaptive_gnn_pyg.batching.classes import GRAPHS, Methods

_APPLYING = Methods(GRAPHS, "apply", "stores")


def _gpu(device: Any) -> torch.device:
    """Stock code has the error for a device that is not there."""
    try:
        device = torch.device(device)
    except (TypeError, RuntimeError):
        raise Declined from None
    if device.type != "cuda" or (device.index or 0) >= torch.cuda.device_count():
        raise Declined
    if not torch.cuda.is_initialized() or mode.is_capturing():
        raise Declined
    return device


def _is_index(name: Any, value: Tensor) -> bool:
    if value.dtype not in INDEX_DTYPES or type(name) is not str:
        return False
    if value.dim() == 1:
        return name.endswith("batch")
    return "index" in name and value.dim() == 2 and value.shape[0] == 2


def _hand_over(index: Tensor, ids: Any) -> None:
    """``index`` is a new copy of the NumPy array. A negative or huge id is left to the checks."""
    rows = ids.reshape(-1, ids.shape[-1])
    highest = rows.view(f"u{rows.itemsize}").max(1).tolist()
    if max(highest) >= NARROW_LIMIT:
        return
    if ids.ndim == 1:
        records.vouch(index, [highest[0] + 1], 0)
    else:
        copies = rows.astype(np.int32)
        ascending = (copies[:, :-1] <= copies[:, 1:]).all(1).tolist()
        whole = (rows.shape[1], *highest)
        records.promise(index, Written(torch.from_numpy(copies), 0, [whole], ascending))


def _sent(
    named: list[tuple[Any, Tensor]], device: torch.device, non_blocking: bool
) -> dict[int, Tensor]:
    """The copy of each tensor, by the tensor's ``id``. Waiting for the last waits for all."""
    # Queued work may have yet to fill pinned memory.
    is_pinned = non_blocking and any(value.is_pinned() for _, value in named)
    is_busy = is_pinned and not torch.cuda.current_stream(device).query()
    copies = [
        value.to(device, non_blocking=non_blocking or place < len(named), copy=True)
        for place, (_, value) in enumerate(named, 1)
    ]
    moved = {}
    for (name, value), copy in zip(named, copies, strict=True):
        moved[id(value)] = copy
        if not is_busy and _is_index(name, value) and policy.checks_on_host(value):
            _hand_over(copy, bits_of(value))
    return moved


def _moved(
    data: Any, device: Any, names: tuple[Any, ...], non_blocking: Any, move: Callable[[Any], Any]
) -> Any:
    """``move`` is what stock code does to each value."""
    if not isinstance(data, Batch) or not _APPLYING.are_in(type(data)):
        raise Declined
    if mode.replayed_step() or mode.is_transformed() or mode.is_intercepted():
        raise Declined
    if torch._C._len_torch_function_stack() or type(non_blocking) is not bool:
        raise Declined
    device = _gpu(device)
    named = [
        (name, value)
        for store in data.stores
        for name, value in store._mapping.items()
        if (not names or name in names) and is_plain(value) and is_array(value) and value.nbytes
    ]
    if not named:
        raise Declined
    copies = _sent(named, device, non_blocking)
    reporting.operator_calls["move a batch", "checked on the host"] += 1
    return data.apply(lambda x: copies.pop(id(x)) if id(x) in copies else move(x), *names)


def to(_: Any, data: Any, /, device: Any, *args: Any, non_blocking: Any = False) -> Any:
    def move(x: Any) -> Any:
        return x.to(device=device, non_blocking=non_blocking)

    return _moved(data, device, args, non_blocking, move)


def cuda(_: Any, data: Any, /, device: Any = None, *args: Any, non_blocking: Any = False) -> Any:
    device = "cuda" if device is None else device
    return _moved(
        data, device, args, non_blocking, lambda x: x.cuda(device, non_blocking=non_blocking)
    )


SEAMS = (Seam(BaseData, "to", to), Seam(BaseData, "cuda", cuda))

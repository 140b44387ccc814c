"""``Batch.to`` and ``Batch.cuda``: one transfer, with what the host finds in each index."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Batch
from torch_geometric.data.data import BaseData

from adaptive_gnn import reporting
from adaptive_gnn.capture.seams import Declined, Seam
from adaptive_gnn.device import mode, streams
from adaptive_gnn.device.parcel import Parcel, is_packable
from adaptive_gnn.graph import records
from adaptive_gnn.graph.ids import NARROW_LIMIT, building
from adaptive_gnn.graph.written import Written
from adaptive_gnn.ir.operator import INDEX_DTYPES
from adaptive_gnn.planning import policy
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


def _stream(device: torch.device) -> Any:
    return torch.cuda.current_stream(device) if device.type == "cuda" else None


def _is_index(name: Any, value: Tensor) -> bool:
    if value.dtype not in INDEX_DTYPES or type(name) is not str:
        return False
    if value.dim() == 1:
        return name.endswith("batch")
    return "index" in name and value.dim() == 2 and value.shape[0] == 2


def _hand_over(index: Tensor, ids: Any, is_aside: bool) -> None:
    """``index`` is a new copy of the NumPy array. A negative or huge id is left to the checks.

    A stream that ``is_aside`` usually fetches ahead for another. It keeps no ids of ours, whose
    memory it could reuse while that one still reads them.
    """
    rows = ids.reshape(-1, ids.shape[-1])
    highest = rows.view(f"u{rows.itemsize}").max(1).tolist()
    if max(highest) >= NARROW_LIMIT:
        return
    if index.dim() == 1 or is_aside:
        records.vouch(index, [each + 1 for each in highest], 0)
    else:
        streams.share(index.get_device())  # the layers may run on any stream
        ascending = (rows[:, :-1] <= rows[:, 1:]).all(1).tolist()
        with building(index):
            copies = index.to(torch.int32, copy=True)
        records.promise(index, Written(copies, 0, [(rows.shape[1], *highest)], ascending))


def _sent(
    named: list[tuple[Any, Tensor]], device: torch.device, is_aside: bool
) -> dict[int, Tensor]:
    """The copy of each tensor, by the tensor's ``id``."""
    parcel = Parcel([value for _, value in named], device)
    copies = parcel.send()
    for place, (name, value) in enumerate(named):
        if _is_index(name, value):
            _hand_over(copies[place], parcel.ids(place), is_aside)
    return {id(value): copy for (_, value), copy in zip(named, copies, strict=True)}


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
        if (not names or name in names) and is_packable(value) and policy.shares_transfer(value)
    ]
    if not named:
        raise Declined
    stream = _stream(device)
    if stream is not None and not stream.query() and any(value.is_pinned() for _, value in named):
        if non_blocking:  # queued work may have yet to fill that memory
            raise Declined
        stream.synchronize()
    copies = _sent(named, device, stream is not None and stream.cuda_stream != 0)
    if stream is not None and not non_blocking:  # any stream may then read the batch
        stream.synchronize()
    reporting.operator_calls["move a batch", "one transfer"] += 1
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

"""A default ``Adam``'s step after a replay, by PyTorch's fused kernel, on the same state.

The optimiser's own step takes the host several times as long as a small replay does.
"""

from __future__ import annotations

import ctypes
from collections import defaultdict
from typing import Any

import torch
from torch import Tensor
from torch.optim import Adam, AdamW

from adaptive_gnn.device import mode
from adaptive_gnn.replaying.results import count_edits

_NUMBERS = {torch.float32: ctypes.c_float, torch.float64: ctypes.c_double}
_OTHER_WAYS = ("amsgrad", "capturable", "differentiable", "fused")
_Batches = dict[tuple[float, torch.dtype, int], list[tuple[Tensor, ...]]]
"""Parameters with their gradients and moments, by their count of steps, type and device."""


def _is_default(group: dict[str, Any]) -> bool:
    numbers = group["lr"], *group["betas"], group["eps"], group["weight_decay"]
    return not any(map(group.get, _OTHER_WAYS)) and all(isinstance(n, int | float) for n in numbers)


def _batches(optimizer: Any, pairs: Any, counts: dict[int, Any]) -> _Batches | None:
    """It adds each count of steps to ``counts`` by its address, as a number that lies there."""
    batches: _Batches = defaultdict(list)
    for parameter, gradient in pairs:
        if gradient is None:
            continue
        if not (state := optimizer.state.get(parameter)):
            return None
        count, tensors = state["step"], (parameter, gradient, state["exp_avg"], state["exp_avg_sq"])
        if parameter.dtype not in _NUMBERS or count.dtype not in _NUMBERS or not count.is_cpu:
            return None
        address = count.data_ptr()
        if address in counts or not all(map(Tensor.is_contiguous, tensors)):
            return None
        taken = counts[address] = _NUMBERS[count.dtype].from_address(address)
        batches[taken.value, parameter.dtype, parameter.get_device()].append(tensors)
    return batches


def step(optimizer: Any, gradients: list[tuple[Tensor, Tensor | None]]) -> bool:
    """False, and no effect, unless it is such an optimiser. Each parameter is listed, in order."""
    if type(optimizer) not in (Adam, AdamW) or mode.is_deterministic():
        return False
    work, counts, start = [], dict[int, Any](), 0
    for group in optimizer.param_groups:
        pairs = gradients[start : (start := start + len(group["params"]))]
        if not _is_default(group) or (batches := _batches(optimizer, pairs, counts)) is None:
            return False
        work += [(group, taken, batch) for (taken, *_), batch in batches.items()]
    with torch.no_grad():
        for group, taken, batch in work:
            _update(group, taken + 1, batch, type(optimizer) is AdamW)
    for count in counts.values():
        count.value += 1
    return True


def _update(group: dict[str, Any], number: float, batch: list[Any], is_adamw: bool) -> None:
    parameters, *others = zip(*batch, strict=True)
    steps = [torch.full((), number, dtype=torch.float32, device=parameters[0].device)] * len(batch)
    is_decoupled = group.get("decoupled_weight_decay", is_adamw)
    beta1, beta2 = group["betas"]
    options = {name: group[name] for name in ("lr", "weight_decay", "eps")}
    options.update(amsgrad=False, maximize=bool(group["maximize"]))
    run: Any = torch._fused_adamw_ if is_decoupled else torch._fused_adam_
    run(parameters, *others, [], steps, beta1=beta1, beta2=beta2, **options)
    count_edits(parameters)

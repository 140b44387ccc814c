"""The size of every tensor that a call allocates, as PyTorch's allocators see them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

_MOST_EVENTS = 100_000


def sizes(call: Callable[[], object], device: torch.device) -> list[int]:
    """In bytes, those of a backward pass included."""
    if device.type == "cuda":  # the profiler would slow every later launch
        torch.cuda.memory._record_memory_history(context=None, max_entries=_MOST_EVENTS)
        try:
            call()
            trace = torch.cuda.memory._snapshot()["device_traces"][_index(device)]
        finally:
            torch.cuda.memory._record_memory_history(None)
        return [event["size"] for event in trace if event["action"] == "alloc"]
    with torch.autograd.profiler.profile(profile_memory=True, use_kineto=True) as profile:
        call()
    recorded: Any = profile.kineto_results
    return [e.nbytes() for e in recorded.events() if e.name() == "[memory]" and e.nbytes() > 0]


def floats_per_edge(call: Callable[[], object], nodes: int, edges: int, on: torch.device) -> float:
    """The largest allocation that is not a whole number of floats for each node.

    One that is a whole number for each edge counts in any case.
    """
    edges = max(edges, 1)
    others = [size for size in sizes(call, on) if size % (4 * nodes) or not size % (4 * edges)]
    return max(others, default=0) / (4 * edges)


def _index(device: torch.device) -> int:
    return torch.cuda.current_device() if device.index is None else device.index

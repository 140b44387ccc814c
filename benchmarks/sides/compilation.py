"""`torch.compile` once for many graphs: only the numbers of nodes and edges are left open."""

from __future__ import annotations

from collections.abc import Iterable
from types import FunctionType
from typing import Any

import torch
from torch import Tensor, nn

BACKEND = "inductor"
_MOST_VARIANTS = 256


def marked_dynamic(tensor: Tensor, dim: int) -> Tensor:
    """An alias, so that the mark reaches no other side."""
    alias = tensor.detach()
    torch._dynamo.maybe_mark_dynamic(alias, dim % alias.dim())
    return alias


def overflows(edges: int, widths: Iterable[int]) -> str:
    """The widths at which Inductor needs 64-bit offsets. Such code would slow a smaller graph."""
    return str([width for width in widths if edges * width >= 2**31])


def counts() -> dict[str, int]:
    """What this process has compiled so far. A miss is a graph that Inductor had to build."""
    counters = torch._dynamo.utils.counters
    return {
        "graphs": counters["stats"]["unique_graphs"],
        "cache_misses": counters["inductor"]["fxgraph_cache_miss"],
    }


def share_on_disk(tag: str) -> None:
    """From now on, Inductor's cache gives only what was compiled under the same tag."""
    config = getattr(torch.compiler, "config", None)
    if config and hasattr(config, "cache_key_tag"):
        config.cache_key_tag = tag


def _call(model: nn.Module, *arguments: Tensor) -> Tensor:
    return model(*arguments)


class Compiled(nn.Module):
    """Shares its compiled code with no other instance. If `whole`, a graph break is an error."""

    def __init__(self, model: nn.Module, whole: bool) -> None:
        super().__init__()
        self.model = model
        own = FunctionType(_call.__code__.replace(), globals())  # Dynamo caches by code object
        self._run = torch.compile(own, backend=BACKEND, dynamic=False, fullgraph=whole)
        # After a graph break all models share PyG's frames, and past the limit would run eagerly.
        config: Any = torch._dynamo.config
        config.cache_size_limit = max(config.cache_size_limit, _MOST_VARIANTS)

    def forward(self, *arguments: Tensor) -> Tensor:
        return self._run(self.model, *arguments)

"""`torch.compile` once for many graphs: only the numbers of nodes and edges are left open."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from types import FunctionType
from typing import Any

import torch
from torch import Tensor, nn

BACKEND = "inductor"
_MOST_VARIANTS = 256
_BOTH_PASSES = "force_non_lazy_backward_lowering"
_TILING = {"triton.max_tiles": 2}
"""With three, attention's edges go to the grid's last dimension, which a large graph overflows."""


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


def since(before: dict[str, int]) -> dict[str, int]:
    return {key: count - before[key] for key, count in counts().items()}


def share_on_disk(tag: str) -> None:
    """From now on, Inductor's cache gives only what was compiled under the same tag."""
    config = getattr(torch.compiler, "config", None)
    if config and hasattr(config, "cache_key_tag"):
        config.cache_key_tag = tag


def _call(model: nn.Module, *arguments: Tensor) -> Tensor:
    return model(*arguments)


class _ReadyError(Exception):
    """Ends a call once its code is compiled."""


class Compiled(nn.Module):
    """Shares its compiled code with no other instance. If `whole`, a graph break is an error."""

    def __init__(self, model: nn.Module, whole: bool) -> None:
        super().__init__()
        self.model, self._runs, self._rehearses = model, True, False
        own = FunctionType(_call.__code__.replace(), globals())  # Dynamo caches by code object
        self._run = torch.compile(own, backend=self._backend, dynamic=False, fullgraph=whole)
        # After a graph break all models share PyG's frames, and past the limit would run eagerly.
        config: Any = torch._dynamo.config
        config.cache_size_limit = max(config.cache_size_limit, _MOST_VARIANTS)

    def forward(self, *arguments: Tensor) -> Tensor:
        return self._run(self.model, *arguments)

    def prepare(self, *arguments: Tensor) -> None:
        """Compiles both passes for such arguments, or loads them, and runs neither."""
        self._runs = False
        try:
            with suppress(_ReadyError):
                self(*arguments)
        finally:
            self._runs = True

    @contextmanager
    def rehearsing(self) -> Iterator[None]:
        """Calls compile or load every graph, past any break, but run it eagerly, untuned."""
        self._rehearses = True
        try:
            yield
        finally:
            self._rehearses = False

    def _backend(self, graph: Any, inputs: Sequence[Any]) -> Callable[..., Any]:
        config: Any = importlib.import_module("torch._functorch.config")
        at_once = {_BOTH_PASSES: True} if hasattr(config, _BOTH_PASSES) else {}
        with config.patch(at_once), torch._inductor.config.patch(_TILING):
            compiled = torch._dynamo.lookup_backend(BACKEND)(graph, list(inputs))

        def run(*arguments: Any) -> Any:
            if not self._runs:
                raise _ReadyError
            return (graph if self._rehearses else compiled)(*arguments)

        return run

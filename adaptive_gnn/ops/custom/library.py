"""Registers a custom op with the dispatcher, with autograd and with Inductor."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
import xxhash
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import guard_or_true

from adaptive_gnn.ops.custom import lowering
from adaptive_gnn.ops.custom.edges import Recorded
from cupy_kernels.computation import Expr

_library = torch.library.Library("adaptive_gnn", "DEF")


def _revision() -> str:
    digest = xxhash.xxh3_64()
    for folder in ("ir", "ops"):
        for path in sorted((Path(__file__).parents[2] / folder).rglob("*.py*")):
            if "__pycache__" not in path.parts:
                digest.update(path.read_bytes())
    return digest.hexdigest()


REVISION = _revision()
"""An argument of every call. PyTorch's disk caches know a program by its calls alone, but keep the
gradient formulas, shapes and lowerings that our code gave for them."""


@lru_cache(maxsize=4096)
def parse(text: str) -> Expr:
    expr: Expr = ast.literal_eval(text)
    return expr


def _orderly(ids: Tensor) -> Tensor:
    if ids.dim() == 2 and guard_or_true(ids.shape[1] <= 1):
        # Where its length depends on data, PyTorch 2.11 cannot order the strides of a saved
        # edge_index, and fails to compile the backward pass for CUDA graphs.
        return torch.cat([ids[0], ids[1]])
    return ids


def leading(edges: Recorded) -> tuple[Any, ...]:
    """The arguments with which every op begins."""
    ids, sizes, form, more = edges
    return _orderly(ids), [*map(_orderly, more)], sizes, form, REVISION


def define(
    name: str, arguments: str, results: str, run: Callable[..., Any], fake: Callable[..., Any]
) -> Any:
    """``run`` gets a ``Structure`` and ``fake`` the ``Edges``, and then the op's own ``arguments``.

    The op is kept out of CUDA graphs, which would freeze the structure that it looks up.
    """

    def on_real(index: Any, more: Any, sizes: Any, form: str, _: str, *own: Any) -> Any:
        return Recorded(index, sizes, form, tuple(more)).run(run, *own)

    def on_fake(index: Any, more: Any, sizes: Any, form: str, _: str, *own: Any) -> Any:
        return fake(Recorded(index, sizes, form, tuple(more)), *own)

    common = "Tensor index, Tensor[] more, SymInt[] sizes, str form, str revision"
    tags = (torch.Tag.cudagraph_unsafe, torch.Tag.pt2_compliant_tag)
    _library.define(f"{name}({common}, {arguments}) -> {results}", tags=tags)
    # Only gradients come in batches, for which PyTorch has no fallback if an op takes a list.
    for key in ("CompositeExplicitAutograd", "Batched", "FuncTorchBatchedDecomposition"):
        _library.impl(name, on_real, key)
    op = getattr(torch.ops.adaptive_gnn, name).default
    torch.library.register_fake(op, on_fake, lib=_library)
    lowering.register(op, on_real)
    return op


def differentiate(
    op: Any,
    save: Callable[..., Sequence[Tensor | None]],
    pull_back: Callable[..., Sequence[Tensor | None]],
) -> None:
    """For an op whose first own argument, a list of tensors, gets gradients from its first result.

    ``save(ctx, output, *own arguments)`` returns the tensors that
    ``pull_back(ctx, edges, saved, grad, wanted)`` needs.
    """

    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        index, more, ctx.sizes, ctx.form = inputs[:4]
        ctx.nothing = [_no_gradient(argument) for argument in inputs]
        ctx.save_for_backward(index, *more, *save(ctx, output, *inputs[5:]))
        ctx.set_materialize_grads(False)

    def backward(ctx: Any, grad: Tensor | None, *_: Any) -> tuple[Any, ...]:
        if grad is None:
            return tuple(ctx.nothing)
        index, *saved = ctx.saved_tensors
        count = len(ctx.nothing[1])
        edges = Recorded(index, ctx.sizes, ctx.form, tuple(saved[:count]))
        grads = pull_back(ctx, edges, saved[count:], grad, ctx.needs_input_grad[5])
        return *ctx.nothing[:5], list(grads), *ctx.nothing[6:]

    torch.library.register_autograd(op, backward, setup_context=setup_context, lib=_library)


def _no_gradient(argument: Any) -> list[None] | None:
    if isinstance(argument, list) and all(isinstance(item, Tensor) for item in argument):
        return [None] * len(argument)
    return None

"""The PyTorch functions that a lazy tensor answers without computing its values."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from adaptive_gnn.capture.lazy import elementwise, linear, rows, shapes
from adaptive_gnn.capture.lazy.calls import FUNCTIONS
from adaptive_gnn.capture.lazy.tensor import DESCRIPTIONS, HANDLERS, Lazy


def _on_wrapper(func: Any, *args: Any, **kwargs: Any) -> Any:
    return func(*args, **kwargs)


def _factory(func: Any, like: Any, *args: Any, **kwargs: Any) -> Any:
    if type(like) is not Lazy:
        return NotImplemented
    return func(torch.empty(0, dtype=like.dtype, device=like.device), *args, **kwargs)


def _register(handler: Callable[..., Any], names: str, *namespaces: Any) -> None:
    for namespace in namespaces or (Tensor, torch):
        for name in names.split():
            if (function := getattr(namespace, name, None)) is not None:
                HANDLERS[function if callable(function) else function.__get__] = handler


@cache
def register() -> None:
    """Once, since an integration may then add to the handlers."""
    _register(_on_wrapper, " ".join(DESCRIPTIONS), Tensor)
    _register(_on_wrapper, "numel is_floating_point is_complex", torch)
    _register(_factory, "new_zeros new_ones new_empty new_full", Tensor)
    _register(shapes.layout, "stride is_contiguous", Tensor)
    _register(shapes.made_like, "zeros_like ones_like empty_like full_like", torch)
    _register(shapes.contiguous, "contiguous", Tensor)
    _register(shapes.reshape, "view reshape view_as unsqueeze squeeze flatten unflatten")
    _register(shapes.view, "__getitem__ narrow select split chunk unbind expand transpose permute")
    _register(shapes.split, "split", torch)
    _register(shapes.cat, "cat concat concatenate", torch)
    _register(shapes.stack, "stack", torch)
    for name, spellings, reflected in (
        ("add", "add __add__", "__radd__"),
        ("sub", "sub subtract __sub__", "__rsub__"),
        ("mul", "mul multiply __mul__", "__rmul__"),
        ("div", "div divide true_divide __truediv__", "__rtruediv__"),
    ):
        _register(partial(elementwise.binary, name, False), spellings)
        _register(partial(elementwise.binary, name, True), reflected)
    HANDLERS.update(dict.fromkeys(FUNCTIONS, elementwise.function))
    for name in elementwise.COMPARISONS:
        _register(partial(elementwise.compare, name), f"{name} __{name}__")
    _register(elementwise.where, "where", torch)
    _register(elementwise.masked_fill, "masked_fill")
    _register(elementwise.clone, "clone")
    _register(elementwise.dropout, "dropout", F)
    _register(elementwise.to, "to type_as float double half bfloat16", Tensor)
    _register(linear.linear, "linear", F)
    _register(rows.total, "sum")
    _register(rows.mean, "mean")
    _register(rows.norm, "norm")
    _register(rows.linalg_norm, "norm vector_norm", torch.linalg)
    _register(rows.cosine, "cosine_similarity", F)
    _register(rows.einsum, "einsum", torch)
    _register(rows.matmul, "matmul mm bmm __matmul__")
    for handler in (rows.normalize, rows.layer_norm, rows.batch_norm):
        _register(handler, handler.__name__, F)

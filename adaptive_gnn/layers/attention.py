"""GAT, GATv2 and the graph transformer, when nobody asks for the weights.

Each gives None if its linear modules return what the kernels cannot take. Modules are called in
stock's order, which is when a lazy one draws its weights.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from adaptive_gnn.device import devices
from adaptive_gnn.ir import attention as forms
from adaptive_gnn.ir.attention import Form
from adaptive_gnn.ir.operator import FLOATS, PLAIN_TYPES
from adaptive_gnn.layers.linear import affine_of, product
from adaptive_gnn.ops.attention import Operands, project
from adaptive_gnn.ops.attention.packed import packed, side_by_side
from adaptive_gnn.ops.edges import AnyEdges, Edges

OnEdges = Callable[[], list[Tensor]]
"""Makes the operands with a row per edge."""


class Heads(NamedTuple):
    """A layer's settings."""

    number: int
    depth: int
    join: str
    """``concat`` or ``mean`` over the heads, or ``none``."""
    dropout: float = 0.0
    slope: tuple[float, ...] = ()
    follows_autocast: bool = False
    """Whether the result has autocast's type, as in DGL. In PyG its softmax widens that."""

    def split(self, x: Tensor) -> Tensor:
        return x.view(x.shape[0], self.number, self.depth)


class Sides(NamedTuple):
    """The features of both ends, and the linear module of each."""

    src: Tensor
    of_src: Any
    dst: Tensor | None
    """None where they are the first of the sources'."""
    of_dst: Any
    """None where it is the sources', and ``dst`` is None too."""


def destinations(x: Tensor, edges: AnyEdges) -> Tensor:
    """Among the rows of the sources."""
    return x if edges.rows("v") == x.shape[0] else x[: edges.rows("v")]


def _common_type(a: Tensor, b: Tensor) -> torch.dtype:
    return a.dtype if a.dtype == b.dtype else torch.promote_types(a.dtype, b.dtype)


def _fit(form: Form, tensors: Sequence[Tensor], edges: AnyEdges) -> bool:
    """Whether these, its last operands, are plain float tensors with the right rows."""
    if not isinstance(edges, Edges):
        return True  # a recorded op checks when it runs
    device = edges.given.device
    for tensor, side in zip(reversed(tensors), reversed(form.sides), strict=False):
        if type(tensor) not in PLAIN_TYPES or tensor.dtype not in FLOATS or tensor.device != device:
            return False
        if tensor.shape[0] != (1 if side == "g" else edges.rows(side)):
            return False
    return True


def _side_by_side(edges: AnyEdges, heads: Heads, x: Tensor, modules: list[Any], order: Any) -> Any:
    """The results of these modules as one matrix, in this order, or None."""
    if not isinstance(edges, Edges) or edges.rows("u") != edges.rows("v"):
        return None
    affines = []
    for module in modules:
        if (affine := affine_of(module, x)) is None:
            return None
        affines.append(affine)
    return side_by_side(x, heads[:2], [affines[i] for i in order])


def _attend(
    edges: AnyEdges,
    heads: Heads,
    form: Form,
    operands: Operands | list[Tensor],
    dtype: torch.dtype,
    make_addend: Callable[[], Tensor | None],
    scale: float = 1.0,
) -> Tensor:
    """``dtype`` is that of the products in the score."""
    first = operands.tensors[0] if isinstance(operands, Operands) else operands[0]
    if dtype != torch.float64 and devices.is_under_autocast(first):
        dtype = torch.get_autocast_dtype("cuda") if heads.follows_autocast else torch.float32
    options = (scale, heads.dropout, heads.slope)
    if heads.join != "mean" or heads.number == 1:
        return edges.attend(form, operands, dtype, options, make_addend, heads.join != "none")
    out = edges.attend(form, operands, dtype, options, lambda: None, False).mean(dim=1)
    addend = make_addend()
    return out if addend is None else out + addend


def gat(
    edges: AnyEdges,
    heads: Heads,
    form: Form,
    sides: Sides,
    vectors: tuple[Tensor, Tensor | None],
    on_edges: OnEdges,
    addend: Tensor | None,
) -> Tensor | None:
    """``vectors`` score the two ends. Without the second, the destinations score zero."""
    values, (att_src, att_dst) = product(sides.of_src, sides.src), vectors
    dtype = _common_type(values, att_src)
    if att_dst is None:
        operands = list(project(heads.split(values), att_src))
        operands.append(operands[1].new_zeros((edges.rows("v"), heads.number, 1)))
    elif sides.dst is not None:
        own = heads.split(product(sides.of_dst, sides.dst))
        operands = [*project(heads.split(values), att_src), project(own, att_dst)[1]]
    else:
        values, of_src, of_dst = project(heads.split(values), att_src, att_dst)
        operands = [values, of_src, destinations(of_dst, edges)]
    operands += on_edges()
    if not _fit(form, operands, edges):
        return None
    return _attend(edges, heads, form, operands, dtype, lambda: addend)


def gatv2(
    edges: AnyEdges, heads: Heads, sides: Sides, att: Tensor, on_edges: OnEdges, addend: Any
) -> Tensor | None:
    matrix, tensors = None, []
    if sides.dst is None and sides.of_dst is not None:
        matrix = _side_by_side(edges, heads, sides.src, [sides.of_src, sides.of_dst], (0, 1))
    if matrix is None:
        left = right = heads.split(product(sides.of_src, sides.src))
        if sides.of_dst is not None:
            right = heads.split(
                product(sides.of_dst, sides.src if sides.dst is None else sides.dst)
            )
        tensors = [left, right if sides.dst is not None else destinations(right, edges)]
    others = on_edges()
    form, tensors = forms.GATV2_WITH_EDGES if others else forms.GATV2, [*tensors, att, *others]
    if not _fit(form, tensors, edges):
        return None
    dtype = _common_type(tensors[0] if matrix is None else matrix, att)
    operands = tensors if matrix is None else packed(matrix, heads[:2], 2, tensors)
    return _attend(edges, heads, form, operands, dtype, lambda: addend)


def dot_gat(edges: AnyEdges, heads: Heads, sides: Sides) -> Tensor | None:
    src = heads.split(product(sides.of_src, sides.src))
    if sides.dst is None:
        tensors = [src, destinations(src, edges)]
    else:
        tensors = [src, heads.split(product(sides.of_dst, sides.dst))]
    if not _fit(forms.DOT_GAT, tensors, edges):
        return None
    return _attend(edges, heads, forms.DOT_GAT, tensors, src.dtype, lambda: None, heads.depth**-0.5)


def transformer(
    edges: AnyEdges,
    heads: Heads,
    x_src: Tensor,
    x_dst: Tensor,
    modules: list[Any],
    skip: Any,
    is_skip_lazy: bool,
    on_edges: OnEdges,
) -> Tensor | None:
    """``modules`` give the queries, keys and values. The result of ``skip``, if any, is added."""
    matrix, tensors, is_joined = None, [], False
    if x_src is x_dst:
        # The skip must have the result's shape and type. A lazy one draws after the mask.
        is_joined = (
            skip is not None
            and (heads.join == "concat" or heads.number == 1)
            and not is_skip_lazy
            and not devices.is_under_autocast(x_src)
        )
        parts = [*modules, skip] if is_joined else modules
        matrix = _side_by_side(edges, heads, x_src, parts, (2, 1, 0, 3)[: len(parts)])
    if matrix is None:
        query, key = product(modules[0], x_dst), product(modules[1], x_src)
        tensors = [heads.split(t) for t in (product(modules[2], x_src), key, query)]
    others = on_edges()
    form, tensors = forms.TRANSFORMER_WITH_EDGES if others else forms.TRANSFORMER, tensors + others
    if not _fit(form, tensors, edges):
        return None

    def make_addend() -> Any:
        return None if skip is None or (is_joined and matrix is not None) else product(skip, x_dst)

    operands = tensors if matrix is None else packed(matrix, heads[:2], 3, tensors)
    dtype = (tensors[1] if matrix is None else matrix).dtype
    return _attend(edges, heads, form, operands, dtype, make_addend, heads.depth**-0.5)


def gated(gate: Any, out: Tensor, skip: Tensor) -> Tensor:
    """The transformer's learnt blend of its result and its skip connection."""
    share: Tensor = gate(torch.cat([out, skip, out - skip], dim=-1)).sigmoid()
    return share * skip + (1 - share) * out

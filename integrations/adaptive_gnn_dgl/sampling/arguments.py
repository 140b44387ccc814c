"""Reads the arguments that DGL's samplers share, raising the errors that DGL raises."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from dgl import DGLError, ndarray, utils
from dgl import backend as F
from torch import Tensor

from adaptive_gnn.planning.policy import COPIED_IDS
from adaptive_gnn.sampling import arguments
from adaptive_gnn.sampling.adjacency import Adjacency
from adaptive_gnn.sampling.derived import is_quickly_read
from adaptive_gnn.sampling.weights import Weights
from adaptive_gnn_dgl.guards import check_ids
from adaptive_gnn_dgl.sampling.layout import layout_of

MAX_FANOUT = 2**31 - 1
_MASKS = (torch.bool, torch.uint8, torch.int8)

Extremes = list[tuple[float, float]]
"""The least and the largest weight of each edge type that has any."""


@contextmanager
def dgl_errors() -> Iterator[None]:
    """Turns what our primitives say of bad input into DGL's one exception."""
    try:
        yield
    except (IndexError, TypeError, ValueError) as error:
        raise DGLError(str(error)) from error


def check_seeds(g: Any, nodes: Any) -> None:
    sizes = layout_of(g).num_nodes
    if isinstance(nodes, Mapping):
        for ntype, size in zip(g.ntypes, sizes, strict=True):
            if ntype in nodes:
                check_ids(nodes[ntype], size, f"nodes[{ntype!r}]")
    elif len(sizes) == 1:
        check_ids(nodes, sizes[0], "nodes")


def count(nodes: Any) -> int:
    if isinstance(nodes, Tensor):
        return nodes.numel()
    return sum(map(count, nodes.values())) if isinstance(nodes, Mapping) else int(np.size(nodes))


def repeat(nodes: Any) -> bool:
    """Whether some node is named twice."""
    if isinstance(nodes, Mapping):
        return any(map(repeat, nodes.values()))
    if isinstance(nodes, Tensor) and nodes.is_cuda and nodes.numel() > COPIED_IDS:
        return len(nodes.unique()) < nodes.numel()
    ids = np.sort(nodes.cpu().numpy() if isinstance(nodes, Tensor) else nodes, axis=None)
    return bool((ids[1:] == ids[:-1]).any())


def seeds(g: Any, nodes: Any) -> list[Tensor]:
    """The seeds of each node type, as tensors. Their range is not checked."""
    if not isinstance(nodes, Mapping):
        if len(g.ntypes) > 1:
            raise DGLError(
                f"nodes must be a dict by the node types {g.ntypes}, got {type(nodes).__name__}"
            )
        return [utils.prepare_tensor(g, nodes, "nodes")]
    if not nodes:
        raise ValueError("nodes is an empty dict; give an empty tensor for some node type instead")
    given = utils.prepare_tensor_dict(g, nodes, "nodes")
    return [given[ntype] if ntype in given else layout_of(g).no_ids() for ntype in g.ntypes]


def fanouts(g: Any, fanout: Any) -> list[int]:
    """The fan-out of each edge type. A huge one, such as ``sys.maxsize``, takes every edge."""
    size = len(g.etypes)
    if type(fanout) is int and -1 <= fanout <= MAX_FANOUT:
        return [fanout] * size
    if isinstance(fanout, ndarray.NDArray):
        given = dict(enumerate(fanout.asnumpy().tolist()))
    elif isinstance(fanout, Mapping):
        given = {g.get_etype_id(etype): int(value) for etype, value in fanout.items()}
    else:
        given = dict.fromkeys(range(size), int(fanout))
    if len(given) != size:
        raise DGLError(f"fanout must name each of {size} edge types, got {len(given)}")
    with dgl_errors():
        return [arguments.fanout(min(given[etype], MAX_FANOUT)) for etype in range(size)]


def weights(g: Any, prob: Any) -> list[Tensor | None]:
    """The weights of each edge type, neither looked at nor copied.

    A type that lacks the feature is sampled uniformly, but one must have it.
    """
    frames = g._edge_frames
    if prob is None:
        return [None] * len(frames)
    if isinstance(prob, list):
        arrays = [F.from_dgl_nd(p) if isinstance(p, ndarray.NDArray) else p for p in prob]
        found = [p if isinstance(p, Tensor) and p.numel() else None for p in arrays]
        if len(found) != len(frames):
            raise DGLError(f"prob must list each of {len(frames)} edge types, got {len(found)}")
    else:
        found = [frame.get(prob) for frame in frames]
        if all(values is None for values in found):
            names = sorted({name for frame in frames for name in frame})
            raise DGLError(f"prob names the edge feature {prob!r}, but the graph has only {names}")
    for values, size in zip(found, layout_of(g).num_edges, strict=True):
        if values is not None and (
            values.numel() != size or not (values.is_floating_point() or values.dtype in _MASKS)
        ):
            raise DGLError(
                f"prob must be one float, or a mask, for each of {size} edges, "
                f"got {values.dtype} of the shape {list(values.shape)}"
            )
    return [None if values is None else values.detach().flatten() for values in found]


def prepared(lists: Adjacency, values: Tensor, uses: int = 1) -> Weights:
    """``prob`` as our kernels read it."""
    with dgl_errors():
        return Weights(lists, values.float() if values.dtype in _MASKS else values, uses, "prob")


def check_values(found: list[Tensor | None]) -> Extremes:
    """Raises for a bad weight before DGL samples. Our kernels check those that they read."""
    pairs = [values.aminmax() for values in found if values is not None and len(values)]
    extremes = [(float(lowest), float(highest)) for lowest, highest in pairs]
    with dgl_errors():
        arguments.check_weights([value for pair in extremes for value in pair], "prob")
    return extremes


def check_values_once(g: Any, found: list[Tensor | None]) -> Extremes:
    """For calls that DGL samples, from the weights as they are. Large ones are checked again only
    after a visible edit, and a bad value that slips past is treated as DGL treats it."""
    if all(values is None or is_quickly_read(values) for values in found):
        return check_values(found)
    states = [
        None if values is None else (values.data_ptr(), values.is_inference() or values._version)
        for values in found
    ]
    layout = layout_of(g)
    checked, extremes = layout.checked_weights
    if states != checked:
        extremes = check_values(found)
        layout.checked_weights = states, extremes
    return extremes


def exclusions(g: Any, edges: Any) -> list[Tensor | None]:
    """The excluded ids of each edge type. As in DGL, they may be given on the host."""
    found: list[Tensor | None] = [None] * len(g.etypes)
    if edges is None:
        return found
    if not isinstance(edges, Mapping):
        if len(found) > 1:
            raise DGLError(
                f"exclude_edges must be a dict by the edge types {g.etypes}, "
                f"got {type(edges).__name__}"
            )
        edges = {None: edges}
    for etype, ids in edges.items():
        ids = ids.to(layout_of(g).device) if isinstance(ids, Tensor) else ids
        number, ids = g.get_etype_id(etype), utils.prepare_tensor(g, ids, "exclude_edges")
        if len(ids):
            earlier = found[number]
            found[number] = ids if earlier is None else torch.cat([earlier, ids])
    return found


class Request(NamedTuple):
    """What a sampler is to draw. The inner lists go by edge type."""

    fanouts: list[list[int]]
    """For each hop, from the seeds outwards."""
    weights: list[Tensor | None]
    excluded: list[Tensor | None]
    direction: str
    replace: bool

    @classmethod
    def of(
        cls, g: Any, hops: Iterable[Any], prob: Any, edges: Any, edge_dir: Any, replace: bool
    ) -> Request:
        lists = [fanouts(g, fanout) for fanout in hops], weights(g, prob), exclusions(g, edges)
        if edge_dir not in ("in", "out"):
            raise DGLError(f"edge_dir must be 'in' or 'out', got {edge_dir!r}")
        return cls(*lists, str(edge_dir), replace)

    @classmethod
    def of_sampler(cls, g: Any, sampler: Any, edges: Any = None) -> Request:
        return cls.of(g, reversed(sampler.fanouts), sampler.prob, edges, "in", sampler.replace)

    @property
    def excludes(self) -> bool:
        return any(ids is not None for ids in self.excluded)

"""Random walks of every kind."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from adaptive_gnn import checks
from adaptive_gnn.sampling import arguments
from adaptive_gnn.sampling.adjacency import Adjacency
from adaptive_gnn.sampling.backends import backend_for
from adaptive_gnn.sampling.methods import Method, choose_method, describe
from adaptive_gnn.sampling.randomness import Key
from adaptive_gnn.sampling.weights import Weights
from adaptive_gnn.sampling.work import Leg

Relation = Adjacency | Weights
"""Lists to follow uniformly, or by the weights that were prepared for them."""


class Walks(NamedTuple):
    nodes: Tensor
    """``[walkers, length + 1]``, with -1 after the end."""
    edge_ids: Tensor | None
    """``[walkers, length]``, with -1 for a step that follows no edge."""


def relations_of(graphs: Any, weights: Any) -> tuple[Adjacency, list[Relation]]:
    """From a user's graph or metapath, and its weights. Also the lists of the first step."""
    if not isinstance(graphs, list | tuple):
        graphs, weights = [graphs], [weights]
    elif weights is None:
        weights = [None] * len(graphs)
    if not graphs:
        raise ValueError("a metapath needs at least one relation")
    if not isinstance(weights, list | tuple) or len(weights) != len(graphs):
        raise ValueError(f"weights must hold a tensor or None for each of the {len(graphs)} graphs")
    path = [Adjacency.of(graph, "out") for graph in graphs]
    pairs = zip(path, weights, strict=True)
    return path[0], [lists if given is None else Weights(lists, given) for lists, given in pairs]


def _parts(relation: Relation) -> tuple[Adjacency, Weights | None]:
    return (relation.adjacency, relation) if isinstance(relation, Weights) else (relation, None)


def _factors(p: float, q: float) -> tuple[float, float, float] | None:
    p, q = arguments.node2vec(p, q)
    least = min(p, 1.0, q)
    return None if p == q == 1 else (least / p, least, least / q)


def _stops(stop_prob: float | Tensor, length: int, device: torch.device) -> float | Tensor:
    if not isinstance(stop_prob, Tensor):
        return arguments.real(stop_prob, "stop_prob", 0, 1)
    if stop_prob.shape != (length,):
        raise ValueError(
            f"stop_prob must be a number or have the shape [{length}], got {list(stop_prob.shape)}"
        )
    for value in stop_prob.tolist():
        arguments.real(value, "stop_prob", 0, 1)
    return stop_prob.detach().to(device, torch.float64).contiguous()


def _check_path(path: Sequence[Adjacency], length: int) -> None:
    for step in range(1, min(length, len(path) + 1)):
        before, after = path[step - 1], path[step % len(path)]
        if before.num_cols != after.num_rows or before.device != after.device:
            raise ValueError(
                f"step {step - 1} ends among {before.num_cols} nodes on {before.device}, "
                f"but step {step} starts among {after.num_rows} on {after.device}"
            )


def walk(
    relations: Relation | Sequence[Relation],
    starts: Tensor,
    length: int,
    key: Key,
    *,
    p: float = 1.0,
    q: float = 1.0,
    reverse_test: bool = False,
    stop_prob: float | Tensor = 0.0,
    restart_prob: float = 0.0,
    dead_end: str = "pad",
    edge_ids: bool = False,
    method: Method | None = None,
) -> Walks:
    """Walks from each start. Several relations are a metapath, repeated as often as needed.

    Before each step a walker ends with ``stop_prob``, which may be a tensor with an entry for each
    step. Otherwise, with ``restart_prob``, the step takes it back to its start. At a node with no
    edge of positive weight it ends (``pad``) or remains (``stay``). A start out of range ends.

    node2vec weighs a step by ``1 / p`` if it returns to the previous node, by 1 if an edge leads
    from that node to the next (with ``reverse_test``, from the next to it), and else by ``1 / q``.
    """
    path = [_parts(r) for r in (relations if isinstance(relations, Sequence) else [relations])]
    if not path:
        raise ValueError("a metapath needs at least one relation")
    first, length = path[0][0], checks.size(length, "length")
    starts = arguments.vector(starts, "starts", first.device)
    checks.choice(dead_end, "dead_end", ("pad", "stay"))
    factors, stay = _factors(p, q), dead_end == "stay"
    stop = _stops(stop_prob, length, first.device)
    restart = arguments.real(restart_prob, "restart_prob", 0, 1)
    _check_path([lists for lists, _ in path], length)
    homogeneous = len(path) == 1 and first.num_rows == first.num_cols
    if not homogeneous and (factors or restart or stay):
        got = f"{len(path)} relations" if len(path) > 1 else f"{first.num_rows} x {first.num_cols}"
        raise ValueError(
            f"p, q, restart_prob and staying need a single, square relation, got {got}"
        )

    nodes = starts.new_empty(len(starts), length + 1)
    nodes[:, 0] = starts
    ids = starts.new_empty(len(starts), length) if edge_ids else None
    stride = max(length, 1) if len(path) == 1 else 1
    entries = len(starts) * -(-length // len(path))
    for step in range(0, length, stride):
        lists, weights = path[step % len(path)]
        chosen = choose_method(describe(lists, weights, key, entries, walk=True), method)
        rules = stop, restart, factors, bool(reverse_test), stay
        leg = Leg(lists, weights, chosen, key, (step, step + stride), *rules)
        backend_for(starts).walk(leg, nodes, ids)
    return Walks(nodes, ids)

"""Reads autograd's record of a step. Its nodes are numbered as they are made."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch

from adaptive_gnn.tools.comparing.sketches import tensors_in

_OF_A_LEAF = 2**63


def position() -> int:
    """The number of this thread's next node."""
    return int(torch.autograd._get_sequence_nr())


def nodes_behind(losses: Any) -> Iterator[tuple[int, Any]]:
    """With their numbers, and without those that store a leaf's gradient."""
    waiting: list[Any] = [loss.grad_fn for loss in tensors_in(losses).values()]
    met = {None}
    while waiting:
        if (node := waiting.pop()) not in met:
            met.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
            if 0 <= (number := node._sequence_nr()) < _OF_A_LEAF:
                yield number, node

"""Several types of nodes and edges as one graph, in which each type has a range of the ids."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import accumulate
from typing import Any, NamedTuple

import torch
from torch import Tensor

from adaptive_gnn.device.streams import publish


class Ranges:
    """The types of nodes, or of edges, in the order of their ids."""

    def __init__(self, kind: str, counts: Mapping[Any, int], device: torch.device) -> None:
        self.kind, self.counts = kind, dict(counts)
        ends = list(accumulate(counts.values()))
        self.starts = dict(zip(counts, [0, *ends], strict=False))
        self._ends = publish(torch.tensor(ends, dtype=torch.int64, device=device))

    def __len__(self) -> int:
        return len(self.counts)

    def of(self, ids: Tensor) -> Tensor:
        """The number of each id's type."""
        return torch.searchsorted(self._ends, ids.long().contiguous(), right=True)

    def find(self, key: Any, name: str) -> Any:
        """An edge type may go by its middle part, if no other has that."""
        if key in self.counts:
            return key
        found = [own for own in self.counts if isinstance(own, tuple) and own[1] == key]
        if len(found) != 1:
            raise ValueError(
                f"{name} names {key!r}, but the {self.kind} types are {list(self.counts)}"
            )
        return found[0]

    def in_order(self, by_type: Mapping[Any, Any], name: str) -> list[Any]:
        given = {self.find(key, name): value for key, value in by_type.items()}
        if lacking := [key for key in self.counts if key not in given]:
            raise ValueError(f"{name} lacks the {self.kind} types {lacking}")
        return [given[key] for key in self.counts]

    def joined(self, by_type: Mapping[Any, Any], name: str) -> Tensor:
        """A tensor for each type, as one with a row for each id."""
        parts = self.in_order(by_type, name)
        for (key, count), part in zip(self.counts.items(), parts, strict=True):
            if not isinstance(part, Tensor):
                raise TypeError(f"{name}[{key!r}] must be a tensor, got {type(part).__name__}")
            if part.shape[:1] != (count,):
                raise ValueError(
                    f"{name}[{key!r}] must have {count} rows, got the shape {list(part.shape)}"
                )
        # Promoting them would round large integers.
        if len(forms := {(part.dtype, part.shape[1:], part.device) for part in parts}) > 1:
            raise ValueError(f"{name} needs one dtype, width and device for all types, got {forms}")
        return torch.cat(parts)


class Types(NamedTuple):
    nodes: Ranges
    edges: Ranges
    """Each is named ``(source, relation, destination)``."""

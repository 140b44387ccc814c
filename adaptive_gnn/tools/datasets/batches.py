"""The structure of mini-batches like those of PyG's loaders, made in plain PyTorch."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor


def expand_ranges(starts: Tensor, ends: Tensor) -> tuple[Tensor, Tensor]:
    """Every position in the ranges `[start, end)`, and the number of the range it belongs to."""
    lengths = ends - starts
    owner = torch.repeat_interleave(lengths)
    shift = starts - (lengths.cumsum(0) - lengths)
    return torch.arange(len(owner), device=starts.device) + shift[owner], owner


def collate(
    edge_index: Tensor, indptr: Tensor, graph_ptr: Tensor, members: Tensor
) -> tuple[Tensor, Tensor]:
    """The `edge_index` and `batch` vector of the chosen graphs, laid side by side."""
    first, last = graph_ptr[members], graph_ptr[members + 1]
    edges, owner = expand_ranges(indptr[first], indptr[last])
    sizes = last - first
    shift = sizes.cumsum(0) - sizes - first
    return edge_index[:, edges] + shift[owner], torch.repeat_interleave(sizes)


def sample(
    indptr: Tensor,
    sources: Tensor,
    seeds: Tensor,
    fanouts: Sequence[int],
    generator: torch.Generator,
) -> tuple[Tensor, Tensor]:
    """Node ids and a relabelled `edge_index`, as `NeighborLoader` gives them.

    Draws are without replacement, only newly reached nodes are expanded, and nodes are numbered
    in order of first appearance, seeds first.
    """
    device = seeds.device
    local = torch.full((len(indptr) - 1,), -1, device=device)
    local[seeds] = torch.arange(len(seeds), device=device)
    nodes, frontier, hops = seeds, seeds, []
    for fanout in fanouts:
        edges, owner = expand_ranges(indptr[frontier], indptr[frontier + 1])
        rank = edges - indptr[frontier][owner]
        noise = torch.randint(2**31, edges.shape, generator=generator, device=device)
        kept = (owner * 2**31 + noise).argsort()[rank < fanout]
        reached, targets = sources[edges[kept]], frontier[owner[kept]]
        frontier = _first_appearances(reached[local[reached] < 0])
        local[frontier] = torch.arange(len(frontier), device=device) + len(nodes)
        nodes = torch.cat([nodes, frontier])
        hops.append(torch.stack([local[reached], local[targets]]))
    return nodes, torch.cat(hops, dim=1)


def _first_appearances(ids: Tensor) -> Tensor:
    ordered, position = ids.sort(stable=True)
    is_first = torch.ones_like(ordered, dtype=torch.bool)
    is_first[1:] = ordered[1:] != ordered[:-1]
    return ids[position[is_first].sort().values]

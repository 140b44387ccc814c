"""DGL's other samplers, and single calls: the same code stock and patched, on four mini-batches."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import dgl
import torch
from dgl import dataloading
from torch import Tensor

from benchmarks.case import Workbench
from benchmarks.sampling import stock_dgl
from benchmarks.sampling.races import FANOUTS, Race, Side, dgl_graph
from benchmarks.sampling.reference import require

_BATCHES, _RELATIONS, _SHADOW_FANOUTS = 4, 3, [5, 5]


def race(subject: str, bench: Workbench, batch_size: int) -> Race:
    g = dgl_graph(bench, weighted=True)
    generator = torch.Generator(g.device).manual_seed(0)
    seeds = torch.randperm(g.num_nodes(), generator=generator, device=g.device)
    seeds = seeds[: _BATCHES * batch_size].to(g.idtype)
    if subject.startswith("call"):
        run, check = _call(g, seeds, "w" if subject == "call-weighted" else None)
    else:
        run, check = _loader(subject, bench, g, seeds, batch_size)
    side = Side(run, check)
    return Race(side, side._replace(patched=True), {"seeds": len(seeds)})


def _call(g: Any, seeds: Tensor, prob: str | None) -> tuple[Callable, Callable]:
    def run() -> Any:
        return g.sample_neighbors(seeds, FANOUTS[0], prob=prob)

    def check() -> None:
        frontier = run()
        _check_edges(g, frontier, relabelled=False)
        expected = g.in_degrees(seeds).clamp(max=FANOUTS[0])
        found = frontier.edges()[1].bincount(minlength=g.num_nodes())[seeds]
        require(found == expected, "each node has its fan-out")

    return run, check


def _loader(
    subject: str, bench: Workbench, g: Any, seeds: Tensor, batch_size: int
) -> tuple[Callable, Callable]:
    fanouts, given = list(FANOUTS), seeds
    sampler = dataloading.NeighborSampler(fanouts)
    if subject == "labor":
        sampler = dataloading.LaborSampler(fanouts)
    elif subject == "shadow":
        sampler = dataloading.ShaDowKHopSampler(_SHADOW_FANOUTS)
    elif subject == "edge-prediction":
        sampler = dataloading.as_edge_prediction_sampler(sampler, exclude="self")
        given = seeds[seeds < g.num_edges()]
    elif subject == "learned-weights":
        g.edata["w"] = g.edata["w"].clone().requires_grad_()
        sampler = dataloading.NeighborSampler(fanouts, prob="w")
    elif subject == "heterogeneous":
        g = _typed(bench.derived(stock_dgl.graph))
    indices = {"node": given} if subject == "heterogeneous" else given
    loader = partial(dataloading.DataLoader, g, indices, sampler, batch_size=batch_size)

    def check() -> None:
        batches = list(loader())
        require(len(batches) == -(-len(given) // batch_size), "the epoch has all its mini-batches")
        for _, target, sampled in batches:
            for part in [sampled] if subject == "shadow" else sampled:
                _check_edges(g, part, relabelled=True)
                if subject == "edge-prediction":
                    kept = torch.isin(part.edata[dgl.EID], target.edata[dgl.EID])
                    require(~kept, "the edges to predict are left out")

    return lambda: list(loader()), check


def _typed(g: Any) -> Any:
    edges = torch.stack(g.edges())
    relations = {
        ("node", f"relation{number}", "node"): tuple(edges[:, number::_RELATIONS].contiguous())
        for number in range(_RELATIONS)
    }
    typed = dgl.heterograph(relations, {"node": g.num_nodes()})
    typed.create_formats_()
    return typed


def _check_edges(g: Any, sampled: Any, relabelled: bool) -> None:
    require(sampled.num_edges() > 0, "edges are drawn")
    for kind in sampled.canonical_etypes:
        src, dst = sampled.edges(etype=kind)
        if relabelled:
            src, dst = sampled.srcdata[dgl.NID][src], sampled.dstdata[dgl.NID][dst]
        ids = sampled.edges[kind].data[dgl.EID]
        sources, destinations = (ends[ids] for ends in g.edges(etype=kind))
        require((sources == src) & (destinations == dst), "each edge exists under its id")

"""The jobs of the sampling suites, each as stock DGL does it and as we do."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import deepcopy
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import dgl
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

import adaptive_gnn as ag
from adaptive_gnn.tools.datasets import GraphData
from adaptive_gnn.tools.workloads.agreement import row_error
from benchmarks.case import Record, Workbench
from benchmarks.sampling import layers, stock_dgl
from benchmarks.sampling.reference import Layer, Reference, require

BATCHES, WALKERS = 48, 1_000_000
FANOUTS, LAYER_SIZES = (10, 10, 10), (2048, 2048, 2048)
_P, _Q, _WALKERS_PER_HOST_WALKER = 0.5, 2.0, 16
_WIDTHS = (128, 256, 256, 16)
_TF32_TOLERANCE = 2e-2


class Side(NamedTuple):
    """`check` comes first. It raises for a wrong sample, and pays for whatever is paid once."""

    run: Callable[[], object]
    check: Callable[[], object]
    patched: bool = False
    share: float = 1.0
    """How much of the job `run` does."""


class Race(NamedTuple):
    dgl: Side
    ours: Side
    facts: Record


def _graph(data: GraphData) -> ag.Graph:
    return ag.Graph.from_edges(data.edge_index[0], data.edge_index[1], data.num_nodes)


def _generator(data: GraphData) -> torch.Generator:
    return torch.Generator(data.device).manual_seed(0)


def _weights(data: GraphData) -> Tensor:
    return torch.rand(data.num_edges, generator=_generator(data), device=data.device) + 0.1


def _in_edges(data: GraphData) -> Reference:
    return Reference(data.edge_index[1], data.edge_index[0], data.num_nodes, _weights(data))


def _out_edges(data: GraphData) -> Reference:
    return Reference(data.edge_index[0], data.edge_index[1], data.num_nodes)


def dgl_graph(bench: Workbench, weighted: bool) -> Any:
    g = bench.derived(stock_dgl.graph).local_var()
    if weighted:
        g.edata["w"] = bench.derived(_weights)
    return g


class _Epoch:
    """Distinct seeds in random order, for at most `BATCHES` mini-batches."""

    def __init__(self, bench: Workbench, batch_size: int, sizes: Sequence[int]) -> None:
        data, self._sizes = bench.graph, sizes
        order = torch.randperm(data.num_nodes, generator=_generator(data), device=data.device)
        self.seeds = order[: BATCHES * batch_size]
        self.dgl_seeds = self.seeds.to(bench.derived(stock_dgl.graph).idtype)
        self.batches, self._reference = self.dgl_seeds.split(batch_size), bench.derived(_in_edges)
        self.facts = {"batches": len(self.batches)}

    def _check(self, number: int, sampled: list[Layer]) -> None:
        self._reference.check_layers(self.batches[number], sampled, self._sizes)

    def peer(self, epoch: Callable[[], Iterable], convert: Callable[[Any], list[Layer]]) -> Side:
        """Its first mini-batch is checked."""
        return Side(
            lambda: deque(epoch(), maxlen=0), lambda: self._check(0, convert(next(iter(epoch()))))
        )

    def ours(self, sampler: Iterable, convert: Callable[[Any], list[Layer]]) -> Side:
        """Their number is checked, and the first, the middle and the last."""

        def check() -> None:
            count, number = len(self.batches), -1
            for number, batch in enumerate(sampler):
                if number in (0, count // 2, count - 1):
                    self._check(number, convert(batch))
            require(number == count - 1, "the epoch has all its mini-batches")

        return Side(lambda: deque(sampler, maxlen=0), check)


def _of_triple(batch: Any) -> list[Layer]:
    return layers.of_dgl(batch[2])


def _dgl_sampler(weighted: bool) -> Any:
    return dgl.dataloading.NeighborSampler(list(FANOUTS), prob="w" if weighted else None)


def neighbors(bench: Workbench, batch_size: int, weighted: bool = False) -> Race:
    """DGL's sampler is called directly, which spares it its loader."""
    epoch, g = _Epoch(bench, batch_size, FANOUTS), dgl_graph(bench, weighted)
    sample = partial(_dgl_sampler(weighted).sample_blocks, g)
    weights = bench.derived(_weights) if weighted else None
    sampler = ag.sampling.NeighborSampler(
        bench.derived(_graph), epoch.seeds, FANOUTS, batch_size, weights=weights, expand="all"
    )
    return Race(
        epoch.peer(lambda: map(sample, epoch.batches), _of_triple),
        epoch.ours(sampler, partial(layers.of_subgraph, expand="all")),
        epoch.facts,
    )


def _loader(bench: Workbench, batch_size: int, weighted: bool) -> tuple[Any, Race]:
    epoch, g = _Epoch(bench, batch_size, FANOUTS), dgl_graph(bench, weighted)
    arguments = g, epoch.dgl_seeds, _dgl_sampler(weighted)
    batches = dgl.dataloading.DataLoader(*arguments, batch_size=batch_size)
    ours = epoch.ours(batches, _of_triple)._replace(patched=True)
    return batches, Race(epoch.peer(lambda: batches, _of_triple), ours, epoch.facts)


def loader(bench: Workbench, batch_size: int, weighted: bool = False) -> Race:
    return _loader(bench, batch_size, weighted)[1]


def ladies(bench: Workbench, batch_size: int) -> Race:
    epoch, weights = _Epoch(bench, batch_size, LAYER_SIZES), bench.derived(_weights)
    sample = partial(stock_dgl.ladies, dgl_graph(bench, False), weights, sizes=LAYER_SIZES)
    sampler = ag.sampling.ProgramSampler(
        bench.derived(_graph), epoch.seeds, "ladies", LAYER_SIZES, batch_size, weights=weights
    )
    return Race(
        epoch.peer(lambda: map(sample, epoch.batches), layers.of_dgl),
        epoch.ours(sampler, layers.of_program),
        epoch.facts,
    )


def training(bench: Workbench, batch_size: int) -> Race:
    """Loader, gathering, forward, backward and Adam. Both sides start from the same model."""
    (batches, sampling), data = _loader(bench, batch_size, False), bench.graph
    x = torch.randn(data.num_nodes, _WIDTHS[0], device=data.device)
    y = torch.randint(_WIDTHS[-1], (data.num_nodes,), device=data.device)
    initial = stock_dgl.Sage(_WIDTHS).to(data.device)
    inputs, _, blocks = next(iter(batches))
    expected = initial(blocks, x[inputs]).detach()

    def trained(side: Side, warm_up: int | None) -> Side:
        model = deepcopy(initial)
        optimizer = torch.optim.Adam(model.parameters())

        def steps() -> Iterator[Tensor]:
            for sources, seeds, sampled in batches:
                logits = model(sampled, x.index_select(0, sources))
                loss = cross_entropy(logits, y.index_select(0, seeds))
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                yield loss.detach()

        def check() -> None:
            side.check()
            error = row_error(model(blocks, x[inputs]).detach(), expected)
            require(error <= _TF32_TOLERANCE, "the model gives stock DGL's output")
            require(torch.stack(list(islice(steps(), warm_up))).isfinite(), "the loss is finite")

        return side._replace(run=lambda: deque(steps(), maxlen=0), check=check)

    return Race(trained(sampling.dgl, 8), trained(sampling.ours, None), sampling.facts)


def _walking(
    bench: Workbench, walk: Callable[[Tensor], Tensor], starts: Tensor, length: int
) -> Side:
    def check() -> None:
        device = bench.graph.device
        bench.derived(_out_edges).check_walks(starts.to(device), walk(starts).to(device), length)

    return Side(lambda: walk(starts), check)


def _our_walks(bench: Workbench, length: int, **options: Any) -> tuple[Tensor, Side]:
    data = bench.graph
    starts = torch.randint(
        data.num_nodes, (WALKERS,), generator=_generator(data), device=data.device
    )
    walk = partial(ag.sampling.random_walk, bench.derived(_graph), length=length, **options)
    return starts, _walking(bench, walk, starts, length)


def walks(bench: Workbench, length: int, weighted: bool = False) -> Race:
    """`random_walk` checks the weights and builds its tables in each call."""
    starts, ours = _our_walks(bench, length, weights=bench.derived(_weights) if weighted else None)
    g, prob = dgl_graph(bench, weighted), "w" if weighted else None
    starts = starts.to(g.idtype)

    def walk(nodes: Tensor, steps: int = length) -> Tensor:
        return dgl.sampling.random_walk(g, nodes, length=steps, prob=prob)[0]

    peer = _walking(bench, walk, starts, length)
    if weighted:  # a whole call can take seconds
        peer = peer._replace(check=_walking(bench, partial(walk, steps=2), starts[:256], 2).check)
    return Race(peer, ours, {"walkers": WALKERS})


def node2vec(bench: Workbench, length: int) -> Race:
    starts, ours = _our_walks(bench, length, p=_P, q=_Q)
    g = stock_dgl.sorted_host_graph(bench.graph)
    few = starts[: -(-WALKERS // _WALKERS_PER_HOST_WALKER)].int().cpu()

    def walk(nodes: Tensor) -> Tensor:
        with stock_dgl.on_all_cores():
            return dgl.sampling.node2vec_random_walk(g, nodes, _P, _Q, length)

    peer = _walking(bench, walk, few, length)._replace(share=len(few) / WALKERS)
    facts = {"walkers": WALKERS, "dgl_walkers": len(few), "dgl_threads": stock_dgl.usable_cores()}
    return Race(peer, ours, facts)

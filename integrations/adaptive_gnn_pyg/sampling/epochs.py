"""Iterates over a node or link loader in this process, many mini-batches to a launch."""

from __future__ import annotations

import copy
import threading
from collections import deque
from collections.abc import Hashable
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils import data as torch_data
from torch.utils.data._utils.pin_memory import pin_memory
from torch_geometric.data import Data, HeteroData
from torch_geometric.loader import LinkLoader, NodeLoader
from torch_geometric.sampler import HeteroSamplerOutput, SamplerOutput
from torch_geometric.sampler.neighbor_sampler import edge_sample, node_sample

from adaptive_gnn.device import availability
from adaptive_gnn.planning import sampling_policy as policy
from adaptive_gnn.sampling import ahead
from adaptive_gnn.sampling.derived import fingerprint
from adaptive_gnn.sampling.epochs import drawing
from adaptive_gnn.sampling.neighbourhood import Neighbourhood
from adaptive_gnn.sampling.randomness import Key, foreseen_key, make_key
from adaptive_gnn.sampling.relational import Seeds
from adaptive_gnn.sampling.sharing import admit_stream
from adaptive_gnn_pyg.sampling import assembly, placement, workers
from adaptive_gnn_pyg.sampling.budgets import Budgets, is_ours
from adaptive_gnn_pyg.sampling.features import Features
from adaptive_gnn_pyg.sampling.neighborhoods import Draws, Neighborhoods
from adaptive_gnn_pyg.sampling.placement import Place
from adaptive_gnn_pyg.sampling.prepared import Prepared
from cupy_kernels.errors import KernelError

_FIXED_ORDERS = (
    torch_data.SequentialSampler,
    torch_data.RandomSampler,
    torch_data.SubsetRandomSampler,
    torch_data.WeightedRandomSampler,
    torch_data.DistributedSampler,
    list,
    range,
)


def sampler_name(loader: Any) -> str:
    return "link_sampler" if isinstance(loader, LinkLoader) else "node_sampler"


def draws_of(sampler: Any) -> type[Draws[Any]]:
    return Budgets if is_ours(sampler) else Neighborhoods


def may_read_ahead(loader: Any) -> bool:
    """Whether the order is fixed. A user's sampler may choose seeds by what training has seen."""
    batches = loader.batch_sampler
    return type(batches) is torch_data.BatchSampler and type(batches.sampler) in _FIXED_ORDERS


def _each(field: Any, function: Any) -> Any:
    """Applies ``function(type, tensor)`` to a field of either kind of sampler output."""
    if isinstance(field, dict):
        return {k: v if v is None else function(k, v) for k, v in field.items()}
    return field if field is None else function(None, field)


def _fingerprints(inputs: Any) -> list[Hashable]:
    return [fingerprint(field) for field in vars(inputs).values() if isinstance(field, Tensor)]


def _places(index: Any) -> Tensor:
    if type(index) is list and index and type(index[0]) is int:  # which NumPy reads much sooner
        return torch.from_numpy(np.array(index, np.int64)).clone()
    return index if isinstance(index, Tensor) else torch.tensor(index, dtype=torch.long)


class Request(NamedTuple):
    places: Tensor
    inputs: list[Hashable]
    """Fingerprints of the loader's seeds, labels and times at ``places``."""
    seeds: Seeds
    metadata: Any
    links: int
    """The number of positive links, for a link loader."""


class Stages:
    """The steps from a loader's indices to its mini-batch. The first and last are PyG's code."""

    def __init__(self, loader: Any, place: Place) -> None:
        self.loader, self.sampler = loader, getattr(loader, sampler_name(loader))
        self.neighborhoods = draws_of(self.sampler)(self.sampler, place.device)
        prepared = Prepared.of(self.sampler)
        if prepared.features is None or prepared.features.place != place:
            prepared.features = Features(place)
        self._features = prepared.features

        self._negatives = copy.copy(getattr(loader, "neg_sampling", None))
        for name, value in vars(self._negatives).items() if self._negatives else ():
            if isinstance(value, Tensor):
                setattr(self._negatives, name, value.cpu())

        # This copy gathers by edge id, so it needs no permutation, which PyG keeps on the host.
        self._gatherer, by_id = copy.copy(loader), copy.copy(self.sampler)
        by_id.perm = None
        setattr(self._gatherer, sampler_name(loader), by_id)
        self._gatherer.transform = self._gatherer.transform_sampler_output = None
        kind = LinkLoader if isinstance(loader, LinkLoader) else NodeLoader
        self._label = assembly.labelling(kind.filter_fn) if self.neighborhoods.is_as_drawn else None

    def request(self, index: Any) -> Request:
        """PyG forms the seeds and labels around a sampler that only notes what it is asked."""
        index = _places(index)
        inputs, asked = self.loader.input_data[index], []
        known = _fingerprints(inputs)

        def note(seed: Any, seed_time: Any) -> Any:
            asked.append(self.neighborhoods.seeds(seed, seed_time))
            return SamplerOutput(None, None, None, None, {} if isinstance(seed, dict) else seed[:0])

        if not isinstance(self.loader, LinkLoader):
            metadata = node_sample(inputs, note).metadata
            return Request(index, known, asked[0], metadata, 0)
        topology = self.neighborhoods.topology
        sizes, times = topology.num_nodes, topology.node_time or None
        graph = (sizes, times) if topology.hetero else (sizes[None], times and times[None])
        blank = edge_sample(
            inputs, note, graph[0], self.sampler.disjoint, graph[1], self._negatives
        )
        return Request(index, known, asked[0], blank.metadata, len(inputs.row))

    def is_current(self, request: Request) -> bool:
        """Whether nothing that it was formed and drawn from has changed since."""
        inputs = self.loader.input_data[request.places]
        return self.neighborhoods.is_current() and _fingerprints(inputs) == request.inputs

    def finish(self, request: Request, sample: Any) -> Any:
        loader, topology = self.loader, self.neighborhoods.topology
        placement.count(self.neighborhoods.operator, topology.device)
        if (
            self._label
            and not loader.transform_sampler_output
            and assembly.can_assemble(loader.data, topology)
        ):
            batch = self._assembled(request, sample, self._label)
        else:
            batch = self._filtered(request, sample)
        batch = self._features.deliver(batch)
        return batch if loader.transform is None else loader.transform(batch)

    def _assembled(self, request: Request, sample: Neighbourhood, label: Any) -> Any:
        topology, roots = self.neighborhoods.topology, sample.root_ids
        if roots is not None and request.links:
            roots = roots % request.links
        ids = topology.ids(sample, roots)
        batch = assembly.assemble(self._features.of(self.loader.data), sample, ids, topology.dtype)
        if topology.hetero:
            assembly.describe(batch, sample, ids.roots)
            out = HeteroSamplerOutput({}, {}, {}, {})
        else:
            counts = sample.node_counts[None], sample.edge_counts[None]
            out = SamplerOutput(
                None, None, None, None, ids.roots[0] if ids.roots else None, *counts
            )
        out.metadata = request.metadata
        loader = object.__new__(type(self._gatherer))  # threads share the gatherer
        vars(loader).update(vars(self._gatherer), data=batch)
        return label(loader, out)

    def _filtered(self, request: Request, sample: Any) -> Any:
        loader = self.loader
        out = self.neighborhoods.output(sample, bool(loader.transform_sampler_output))
        out.metadata = request.metadata
        if request.links:
            out.batch = _each(out.batch, lambda _, roots: roots % request.links)
        if self.neighborhoods.is_bidirectional:
            keep = getattr(self.sampler, "keep_orig_edges", False)
            out = out.to_bidirectional(keep_orig_edges=True) if keep else out.to_bidirectional()
        if loader.transform_sampler_output:
            out = loader.transform_sampler_output(out)
        out.edge = _each(out.edge, self._edge_ids)
        if isinstance(loader.data, (Data, HeteroData)):
            self._gatherer.data = self._features.of(loader.data)
        else:
            out.node = _each(out.node, lambda _, ids: ids.cpu())  # as a FeatureStore expects
        return self._gatherer.filter_fn(out)

    def _edge_ids(self, name: Any, positions: Tensor) -> Tensor:
        perm = self.neighborhoods.topology.perm.get(name)
        return positions.to(torch.int64, copy=True) if perm is None else perm[positions].long()


def one_mini_batch(loader: Any, place: Place, index: Any) -> Any:
    while True:
        stages = Stages(loader, place)
        request = stages.request(index)
        (sample,) = stages.neighborhoods.draw([request.seeds], make_key())
        if stages.neighborhoods.confirms(sample):
            return stages.finish(request, sample)


def _unchanged(index: Any) -> Any:
    return index


class _Guess(NamedTuple):
    """The next group, which is used only if it is then to be drawn from just the same."""

    stages: Stages
    key: Key
    inputs: list[list[Hashable]]
    samples: ahead.Ahead[list[Any]]


def _shares_a_generator(loader: Any) -> bool:
    """Whether asking early for indices or seeds could change what anything else draws."""
    order = loader.batch_sampler.sampler
    draws_late = type(order) is torch_data.RandomSampler and order.generator is not None
    return draws_late or bool(getattr(loader, "neg_sampling", None))


class Epoch:
    """Stands in for a DataLoader's iterator. Features are gathered when a mini-batch is due.

    What was drawn ahead is drawn again if the sampler or the seeds have changed by then.
    Unless ``in_groups``, each mini-batch has a key of its own, as in a worker.
    One that ``pins`` does what ``pin_memory=True`` asks for.
    """

    def __init__(
        self, loader: Any, place: Place, in_groups: bool = True, pins: bool = False
    ) -> None:
        self._pins = pins
        self._place, self._in_groups, self._lock = place, in_groups, threading.RLock()
        self._reset(loader, first_iter=True)

    def _reset(self, loader: Any, first_iter: bool = False) -> None:
        """DataLoader calls this for each further epoch under ``persistent_workers``."""
        if not first_iter:
            sampler = getattr(loader, sampler_name(loader))
            Prepared.of(sampler).review(sampler)
        self._stages = Stages(loader, self._place)
        self._indices = workers.without_workers(loader, collate_fn=_unchanged)
        self._reads_ahead, self._size = may_read_ahead(loader), 1
        self._ready: deque[tuple[Request, Any]] = deque()
        self._returned: deque[Any] = deque()
        """The indices of mini-batches that must be drawn again, or that were guessed at."""
        self._key: Key | None = None
        self._guess: _Guess | None = None
        self._groups = 0
        self._may_guess = self._reads_ahead and not _shares_a_generator(loader)

    def __iter__(self) -> Epoch:
        return self

    def __len__(self) -> int:
        return len(self._indices)

    def __next__(self) -> Any:
        admit_stream(self._place.device)
        with self._lock:
            stages, ready = self._stages, self._ready
            if not (stages.is_current(ready[0][0]) if ready else stages.neighborhoods.is_current()):
                self._start_over()
            while True:
                if not self._ready:
                    with drawing(self._size):
                        self._draw_group()
                if self._stages.neighborhoods.confirms(self._ready[0][1]):
                    break
                self._start_over()
            stages, drawn = self._stages, self._ready.popleft()
            if not self._in_groups:
                self._key = None
        batch = stages.finish(*drawn)
        return pin_memory(batch) if self._pins else batch

    def _start_over(self) -> None:
        self._stages, self._size = Stages(self._stages.loader, self._place), 1
        while self._ready:
            self._returned.appendleft(self._ready.pop()[0].places)

    def _draw_group(self) -> None:
        indices = [self._returned.popleft() for _ in range(min(self._size, len(self._returned)))]
        indices += islice(self._indices, self._size - len(indices))
        requests = list(map(self._stages.request, indices))
        if not requests:
            raise StopIteration
        neighborhoods, key = self._stages.neighborhoods, self._key or make_key()
        try:
            samples = self._guessed(requests, key)
            samples = samples or neighborhoods.draw([request.seeds for request in requests], key)
        except KernelError as error:
            availability.give_way(type(self._stages.loader).__name__, error)
            self._place = Place(placement.HOST)
            self._returned.extendleft(reversed(indices))
            self._start_over()
            self._draw_group()
            return
        self._ready.extend(zip(requests, samples, strict=True))
        self._key = key._replace(batch=key.batch + len(requests)) if self._in_groups else key
        if self._reads_ahead and self._in_groups:
            has_negatives = getattr(self._stages.loader, "neg_sampling", None)
            threads = policy.THREADS_FOR_NEGATIVES if has_negatives else None
            most = neighborhoods.group_size(requests[0].seeds, threads)
            self._size = policy.next_group(self._size, most)
        self._groups += 1
        if self._may_guess and self._groups > 1 and isinstance(last := samples[0], Neighbourhood):
            items = self._size * (sum(last.num_nodes) + sum(last.num_edges))
            if ahead.pays(self._place.device, items):
                self._start_guessing(self._key if self._in_groups else foreseen_key())

    def _start_guessing(self, key: Key) -> None:
        stages = self._stages
        self._returned += islice(self._indices, max(self._size - len(self._returned), 0))
        with suppress(Exception):  # bad seeds raise when their group is due
            if requests := [*map(stages.request, islice(self._returned, self._size))]:
                work = partial(stages.neighborhoods.draw, [r.seeds for r in requests], key)
                self._guess = _Guess(stages, key, [r.inputs for r in requests], ahead.Ahead(work))

    def _guessed(self, requests: list[Request], key: Key) -> list[Any] | None:
        guess, self._guess = self._guess, None
        if guess is None:
            return None
        self._may_guess &= self._in_groups or guess.key == key  # or training draws on the host too
        is_right = guess[:3] == (self._stages, key, [request.inputs for request in requests])
        return guess.samples.take() if is_right else None

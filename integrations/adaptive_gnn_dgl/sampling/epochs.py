"""An epoch of a ``DataLoader`` with a ``NeighborSampler``, many mini-batches at a time."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from dgl import EID, NID, DGLGraph, utils
from dgl.dataloading import BlockSampler

from adaptive_gnn import reporting
from adaptive_gnn.device import availability
from adaptive_gnn.planning import sampling_policy as policy
from adaptive_gnn.sampling import pinned
from adaptive_gnn.sampling.derived import fingerprint
from adaptive_gnn.sampling.gathering import gather
from adaptive_gnn.sampling.groups import as_neighbourhood
from adaptive_gnn.sampling.neighbourhood import Neighbourhood
from adaptive_gnn.sampling.randomness import Key
from adaptive_gnn.sampling.sharing import InTurn
from adaptive_gnn_dgl import pinning
from adaptive_gnn_dgl.replacing import module
from adaptive_gnn_dgl.sampling import arguments, routing, typed
from adaptive_gnn_dgl.sampling.layout import layout_of
from adaptive_gnn_dgl.sampling.neighbor_sampler import (
    SAMPLE_BLOCKS,
    blocks_of,
    group_sampler,
    has_own_sampling,
)
from adaptive_gnn_dgl.sampling.seeding import draw_key
from cupy_kernels.errors import KernelError

_LOADER = module("dataloading.dataloader")
_DATASETS = (_LOADER.TensorizedDataset, _LOADER.DDPTensorizedDataset)


def _runs(bound_method: Any, function: Any) -> bool:
    return getattr(bound_method, "__func__", None) is function


def _weights_pay(sampler: Any, g: Any, batches: int, batch_size: int) -> bool:
    """Whether to prepare all weights for the epoch, and to hash them for each mini-batch."""
    column = g._edge_frames[0].get(sampler.prob) if isinstance(sampler.prob, str) else None
    if column is None or column.requires_grad:  # each step would change them
        return False
    layout, inner = layout_of(g), [arguments.fanouts(g, k) for k in sampler.fanouts[1:]]
    sizes = layout.num_nodes[0], layout.total_edges, layout.is_on_host
    return policy.epoch_keeps_weights(*sizes, batches, routing.expected_reach(g, batch_size, inner))


def _graph_of(loader: Any) -> Any:
    """As the loader samples it."""
    return pinning.twin(loader.graph, loader.device) if loader.use_uva else loader.graph


def _suits_groups(loader: Any, g: Any) -> bool:
    sampler, dataset = loader.graph_sampler, loader.dataset
    ntypes, size = dataset._mapping_keys, dataset.batch_size
    if layout_of(g).is_homogeneous:
        return ntypes is None and (
            sampler.prob is None or _weights_pay(sampler, g, len(dataset), size)
        )
    return (
        (len(g.ntypes) == 1 if ntypes is None else set(ntypes) <= set(g.ntypes))
        and sampler.prob is None
        and not loader.use_uva
        and typed.pays(g, sampler, size)
    )


def can_group(loader: Any) -> bool:
    """Whether to sample in groups: all that would run for a mini-batch must be DGL's own code."""
    g, sampler = _graph_of(loader), loader.graph_sampler
    collate, dataset = loader.collate_fn, loader.dataset
    return (
        loader.num_workers == 0
        and isinstance(g, DGLGraph)
        and type(dataset) in _DATASETS
        and type(collate) is _LOADER.CollateWrapper
        and collate.g is loader.graph
        and _runs(collate.sample_func, BlockSampler.sample)
        and collate.sample_func.__self__ is sampler
        and _runs(sampler.sample_blocks, SAMPLE_BLOCKS.replacement)
        and _runs(sampler.assign_lazy_features, BlockSampler.assign_lazy_features)
        and sampler.edge_dir == "in"
        and len(sampler.fanouts) > 0
        and sampler.output_device is None
        and not has_own_sampling(g)
        and routing.would_take(g)
        and _suits_groups(loader, g)
    )


def _settings(sampler: Any, g: Any) -> tuple[Any, Any]:
    """What must stay the same while we sample ahead, and the object whose id is part of it."""
    weights = None if sampler.prob is None else g._edge_frames[0].get(sampler.prob)
    content = None if weights is None else fingerprint(weights)
    state = SAMPLE_BLOCKS.active, id(g._graph), sampler.prob is None, content, sampler.replace
    fanouts = [arguments.fanouts(g, k) for k in sampler.fanouts]
    return (state, fanouts), g._graph


def _samples(loader: Any, source: Any, key: Key) -> Iterator[Neighbourhood]:
    g, ntypes = _graph_of(loader), source.mapping_keys
    seeds = source.dataset[: len(loader) * source.batch_size]
    ids = seeds if ntypes is None else seeds[:, 1]
    ids = utils.prepare_tensor(g, ids.to(g.device) if loader.use_uva else ids, "nodes")
    request = arguments.Request.of_sampler(g, loader.graph_sampler)
    layout, width = layout_of(g), min(source.batch_size, len(ids))
    if not layout.is_homogeneous:
        yield from typed.neighbourhoods(g, request, seeds, ntypes, width, key)
        return
    groups = group_sampler(g, request, uses=layout.num_nodes[0])
    with arguments.dgl_errors():
        batches = groups.epoch(ids, width, -(-len(ids) // width), key, groups.group_size(width))
        yield from map(as_neighbourhood, batches)


def _mini_batch(g: Any, sample: Neighbourhood, ntypes: list[str] | None) -> tuple[Any, Any, Any]:
    """The input nodes have all types. As DGL's, a dict of seeds has only those with any."""
    blocks = blocks_of(g, sample)
    inputs, seeds = (
        {ntype: frame[NID] for ntype, frame in zip(g.ntypes, frames, strict=False)}
        for frames in (blocks[0]._node_frames, blocks[-1]._node_frames[len(g.ntypes) :])
    )
    only = g.ntypes[0]
    given = seeds[only] if ntypes is None else {t: seeds[t] for t in ntypes if seeds[t].shape[0]}
    return inputs if len(inputs) > 1 else inputs[only], given, blocks


def _is_delivered_as_sampled(loader: Any) -> bool:
    """Whether DGL's prefetcher would have nothing to move, and only tensors to index."""
    sampler, g = loader.graph_sampler, _graph_of(loader)
    names = sampler.prefetch_node_feats, sampler.prefetch_labels, sampler.prefetch_edge_feats
    return (
        loader.device == layout_of(g).device
        and type(g) is DGLGraph
        and not any(isinstance(listed, Mapping) for listed in names)
        and (layout_of(g).is_homogeneous or not any(names))
        and not any(getattr(g, "_gpu_caches", {}).values())
    )


def _gather_features(sampler: Any, g: Any, batch: Any, is_pinned: bool) -> Any:
    """Reading a column of ``g`` completes its move to the device, as DGL's prefetcher does.

    Those of a pinned graph stay on the host, so the blocks' own columns are read instead.
    """
    nodes, edges, blocks = g._node_frames[0], g._edge_frames[0], batch[2]
    wanted = [
        (nodes, blocks[0]._node_frames[0], NID, sampler.prefetch_node_feats),
        (nodes, blocks[-1]._node_frames[1], NID, sampler.prefetch_labels),
        *((edges, block._edge_frames[0], EID, sampler.prefetch_edge_feats) for block in blocks),
    ]
    for parent, frame, key, names in wanted:
        for name in names or ():
            frame[name] = frame[name] if is_pinned else gather(parent[name], 0, frame[key])
    if is_pinned:
        pinned.finish_reading(g.device)
    return batch


def _epoch(loader: Any, source: Any, key: Key, is_final: bool) -> Iterator[Any]:
    """``source`` is DGL's iterator over the seeds. It takes over if the settings change."""
    g, sampler = _graph_of(loader), loader.graph_sampler
    size, count = source.batch_size, len(loader)
    settings, _alive = _settings(sampler, g)
    samples = _samples(loader, source, key)
    label = "NeighborSampler", f"{layout_of(g).device.type}, in groups"
    while source.index < count * size:
        g = _graph_of(loader)
        if _settings(sampler, g)[0] != settings:
            break
        try:
            batch = _mini_batch(g, next(samples), source.mapping_keys)
        except KernelError as error:
            availability.give_way("NeighborSampler", error)
            break
        source.index += size
        reporting.operator_calls[label] += 1
        if is_final:
            yield _gather_features(sampler, g, batch, g is not loader.graph)
        else:
            yield sampler.assign_lazy_features(batch)
    del samples
    rest = map(loader.collate_fn, source)
    yield from _LOADER._PrefetchingIter(loader, rest) if is_final else rest


def grouped(loader: Any) -> Iterator[Any]:
    if loader.shuffle:
        loader.dataset.shuffle()
    is_final = _is_delivered_as_sampled(loader)
    batches = _epoch(loader, iter(loader.dataset), draw_key(), is_final)
    epoch = InTurn(batches, layout_of(_graph_of(loader)).device)
    return epoch if is_final else _LOADER._PrefetchingIter(loader, epoch)

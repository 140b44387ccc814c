"""Epochs of mini-batches from a sampler program."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from adaptive_gnn import checks
from adaptive_gnn.device.streams import publish
from adaptive_gnn.graph.ids import building
from adaptive_gnn.sampling import arguments
from adaptive_gnn.sampling.algorithms.layers import PROGRAMS
from adaptive_gnn.sampling.epochs import SeedEpochs, drawing
from adaptive_gnn.sampling.programs.blocks import Block, Origin
from adaptive_gnn.sampling.programs.explaining import explain
from adaptive_gnn.sampling.programs.frames import Whole
from adaptive_gnn.sampling.programs.given_graphs import open_graph
from adaptive_gnn.sampling.programs.layouts import Workload, group_size_for
from adaptive_gnn.sampling.programs.nodes import Form
from adaptive_gnn.sampling.programs.plan import PASSES, Plan, optimise
from adaptive_gnn.sampling.programs.tracing import Program, trace
from adaptive_gnn.sampling.randomness import MAX_HOPS, Key, make_key
from adaptive_gnn.sampling.sharing import publish_all
from adaptive_gnn.sampling.weights import Weights
from adaptive_gnn.sampling.work import Frontier


class ProgramSampler(SeedEpochs[list[Block]]):
    """Iterates over mini-batches, each a list of blocks from the input layer to the seeds.

    ``program(A, frontier, size, **constants, **parameters, **per_seed)`` samples one layer, or is
    the name of a built-in one. It is traced once for each of ``sizes``; the first is next to the
    seeds. A size is an integer, a tensor with one for each node, or a dict by type.
    ``A`` holds ``weights``, or ones. ``seeds``, ``weights`` and ``constants`` are copied.
    ``parameters`` are read anew for each mini-batch, and get gradients from the blocks' weights.
    ``per_seed`` holds tensors with a row for each seed. Each seed then has nodes of its own, which
    inherit its rows.

    ``g`` is a ``Graph``, an ``edge_index`` among ``num_nodes`` nodes, or a graph of PyG or DGL. If
    that has types, ``seeds`` is ``(type, ids)``, and ``weights`` or a constant may be a dict.
    """

    _passes: Collection[str] = PASSES

    def __init__(
        self,
        g: Any,
        seeds: Any,
        program: Program | str,
        sizes: Sequence[int | Tensor | Mapping[Any, int]],
        batch_size: int = 1024,
        *,
        weights: Tensor | Mapping[Any, Tensor] | None = None,
        constants: Mapping[str, Any] | None = None,
        parameters: Mapping[str, Tensor] | None = None,
        per_seed: Mapping[str, Tensor] | None = None,
        num_nodes: int | None = None,
        shuffle: bool = False,
        drop_last: bool = False,
        seed: int | None = None,
        group_size: int | None = None,
    ) -> None:
        self._given = given = open_graph(g, num_nodes)
        self._lists = lists = given.lists
        self._origin = Origin(given.types, g)
        super().__init__(lists, given.seeds(seeds), batch_size, shuffle, drop_last, seed)
        if not callable(program):
            checks.choice(program, "program, if it is no function,", PROGRAMS)
            program = PROGRAMS[program]
        sizes = _sizes(sizes, lists.num_rows, lists.device)

        self._parameters = parameters
        parameters = _checked(parameters, "parameters", lists.device)
        self._forms = _forms(parameters)
        weights = given.tensor(weights, "weights")
        if isinstance(constants, Mapping):
            constants = {name: given.tensor(value, name) for name, value in constants.items()}
        constants = _checked(constants, "constants", lists.device)
        per_seed = _per_seed(per_seed, self._seeds)
        self._seed_forms = _row_forms(per_seed)
        for name, tensor in (("weights", weights), *constants.items()):
            if isinstance(tensor, Tensor) and tensor.requires_grad:
                raise ValueError(
                    f"{name} requires a gradient, but is copied once: pass it in parameters, "
                    "or detach it"
                )
        if shared := constants.keys() & parameters.keys():
            raise ValueError(f"{shared.pop()!r} is among both constants and parameters")
        if shared := per_seed.keys() & {*constants, *parameters}:
            raise ValueError(f"{shared.pop()!r} is in per_seed, and a constant or parameter too")
        self._group_size = (
            None if group_size is None else arguments.positive(group_size, "group_size")
        )
        if parameters:
            if group_size not in (None, 1):
                raise ValueError(
                    f"group_size must be 1 with parameters, got {group_size}: the later "
                    "mini-batches of a group would not see their updates"
                )
            self._group_size = 1

        pinned = seed is not None or torch.are_deterministic_algorithms_enabled()
        values = None if weights is None else Weights(lists, weights).values
        graph = trace(program, given, sizes, values, constants, parameters, self._seed_forms)
        optimise(graph, Workload(lists, self._width, pinned), self._passes)
        with building(lists.offsets):
            fixed = {("user", name): tensor.detach().clone() for name, tensor in constants.items()}
            own = {("sampler", "graph"): Whole(*given), ("sampler", "weights"): values}
            for layer, size in enumerate(sizes):
                if isinstance(size, Tensor):
                    own["sampler", f"size_{layer}"] = size.clone()
            self._per_seed = {name: publish(rows.clone()) for name, rows in per_seed.items()}
            self._plan = Plan(graph, {**fixed, **own}, "hoist" in self._passes)

    def explain(self) -> str:
        """The optimised plan, a step a line, with the chosen layouts, methods and kernels."""
        return explain(self._plan)

    def sample(
        self, seeds: Any, seed: int | None = None, *, per_seed: Mapping[str, Tensor] | None = None
    ) -> list[Block]:
        """One mini-batch, outside the epochs."""
        seeds = self._lists.checked_ids(self._given.seeds(seeds), self._lists.num_rows, "seeds")
        per_seed = _per_seed(per_seed, seeds)
        if (forms := _row_forms(per_seed)) != self._seed_forms:
            raise ValueError(f"per_seed was traced with the rows {self._seed_forms}, got {forms}")
        frontier = Frontier.cut(seeds, max(len(seeds), 1))._replace(inputs=per_seed)
        places = torch.arange(len(seeds), device=seeds.device)
        return self.draw_group(frontier, places, make_key(seed))[0]

    # These two are for the package alone.

    def fitting_group_size(self, blocks: list[Block]) -> int:
        return group_size_for(self._plan.each.steps, self._lists, blocks)

    def draw_group(self, frontier: Frontier, places: Tensor, key: Key) -> list[list[Block]]:
        """From ids that are in range. ``places`` become the blocks' ``input_ids``."""
        if frontier.inputs:
            firsts = frontier.offsets.index_select(0, frontier.batches)
            index = torch.arange(len(places), device=places.device).sub_(firsts)
            frontier = frontier._replace(seed_index=index)
        parameters = _checked(self._parameters, "parameters", self._lists.device)
        if (forms := _forms(parameters)) != self._forms:
            raise ValueError(f"the parameters were traced as {self._forms}, but are now {forms}")
        live = {("user", name): tensor for name, tensor in parameters.items()}
        layers = self._plan.run({**live, ("sampler", "seeds"): frontier, ("sampler", "key"): key})
        group = list(map(list, zip(*(layer.blocks for layer in reversed(layers)), strict=True)))
        for blocks, input_ids in zip(group, places.split(frontier.counts), strict=True):
            for block in blocks:
                block.input_ids, block.origin = input_ids, self._origin
        return group

    def _batches(self, key: Key) -> Iterator[list[Block]]:
        order, width, first = publish(self._order(key)), self._width, 0
        while first < len(self):
            last = min(first + (self._group_size or 1), len(self))
            with drawing(last - first):
                places = order[first * width : last * width].clone()
                inputs = {name: rows[places] for name, rows in self._per_seed.items()}
                frontier = Frontier.cut(self._seeds[places], width)._replace(inputs=inputs)
                if last - first > 1:
                    publish_all(places)
                group = self.draw_group(frontier, places, key._replace(batch=first))
            if self._group_size is None:  # the first mini-batch shows how large they are
                self._group_size = self.fitting_group_size(group[0])
            yield from group
            first = last


def _sizes(sizes: Any, num_nodes: int, device: torch.device) -> list[Any]:
    """A dict is checked against the types by the step that gets it."""
    if not isinstance(sizes, list | tuple) or len(sizes) > MAX_HOPS:
        sizes = arguments.fanouts(sizes, "sizes")
    if not sizes:
        raise ValueError("sizes must hold at least one layer")

    def checked(size: Any, name: str = "each of sizes") -> Any:
        if isinstance(size, Mapping):
            return {kind: arguments.fanout(number, name) for kind, number in size.items()}
        if isinstance(size, Tensor) and size.dim() and (size.numel() != 1 or num_nodes == 1):
            size = arguments.vector(size, "a tensor in sizes", device, num_nodes)
            return arguments.fanout_of_each(size, name)
        return arguments.fanout(size, name)

    return list(map(checked, sizes))


def _per_seed(tensors: Mapping[str, Tensor] | None, seeds: Tensor) -> dict[str, Tensor]:
    tensors = _checked(tensors, "per_seed", seeds.device)
    for name, tensor in tensors.items():
        if tensor.shape[:1] != seeds.shape:
            raise ValueError(
                f"per_seed[{name!r}] must have {len(seeds)} rows, got {list(tensor.shape)}"
            )
        if tensor.requires_grad:
            raise ValueError(f"per_seed[{name!r}] requires a gradient, but is copied: detach it")
    return tensors


def _row_forms(tensors: Mapping[str, Tensor]) -> dict[str, Form]:
    return {name: Form(tuple(tensor.shape[1:]), tensor.dtype) for name, tensor in tensors.items()}


def _forms(tensors: Mapping[str, Tensor]) -> dict[str, Form]:
    return {name: Form(tuple(tensor.shape), tensor.dtype) for name, tensor in tensors.items()}


def _checked(
    tensors: Mapping[str, Tensor] | None, kind: str, device: torch.device
) -> dict[str, Tensor]:
    if tensors is not None and not isinstance(tensors, Mapping | torch.nn.ParameterDict):
        raise TypeError(f"{kind} must map names to tensors, got {type(tensors).__name__}")
    for name, tensor in (tensors or {}).items():
        if not isinstance(tensor, Tensor) or tensor.layout != torch.strided:
            raise TypeError(f"{kind}[{name!r}] must be a dense tensor, got {type(tensor).__name__}")
        if tensor.device != device:
            raise ValueError(f"{kind}[{name!r}] is on {tensor.device}, but the graph on {device}")
    return dict(tensors or {})

"""Epochs of mini-batches from a sampler program."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence

import torch
from torch import Tensor

from adaptive_gnn import checks
from adaptive_gnn.graph import Graph
from adaptive_gnn.graph.ids import building
from adaptive_gnn.sampling import arguments
from adaptive_gnn.sampling.adjacency import Adjacency
from adaptive_gnn.sampling.algorithms.layers import PROGRAMS
from adaptive_gnn.sampling.epochs import SeedEpochs, drawing
from adaptive_gnn.sampling.programs.blocks import Block
from adaptive_gnn.sampling.programs.explaining import explain
from adaptive_gnn.sampling.programs.frames import Whole
from adaptive_gnn.sampling.programs.layouts import Workload, group_size_for
from adaptive_gnn.sampling.programs.nodes import Form
from adaptive_gnn.sampling.programs.plan import PASSES, Plan, optimise
from adaptive_gnn.sampling.programs.tracing import Program, trace
from adaptive_gnn.sampling.randomness import Key, make_key
from adaptive_gnn.sampling.weights import Weights
from adaptive_gnn.sampling.work import Frontier


class ProgramSampler(SeedEpochs[list[Block]]):
    """Iterates over mini-batches, each a list of blocks from the input layer to the seeds.

    ``program(A, frontier, size, **constants, **parameters)`` samples one layer, or is the name of
    a built-in one. It is traced once for each of ``sizes``; the first is next to the seeds.
    ``A`` holds ``weights``, or ones. ``seeds``, ``weights`` and ``constants`` are copied.
    ``parameters`` are read anew for each mini-batch, and get gradients from the blocks' weights.
    """

    _passes: Collection[str] = PASSES

    def __init__(
        self,
        g: Graph,
        seeds: Tensor,
        program: Program | str,
        sizes: Sequence[int],
        batch_size: int = 1024,
        *,
        weights: Tensor | None = None,
        constants: Mapping[str, Tensor] | None = None,
        parameters: Mapping[str, Tensor] | None = None,
        shuffle: bool = False,
        drop_last: bool = False,
        seed: int | None = None,
        group_size: int | None = None,
    ) -> None:
        self._lists = lists = Adjacency.of(g, "in")
        lists.check_square("a sampler program")
        super().__init__(lists, seeds, batch_size, shuffle, drop_last, seed)
        if not callable(program):
            checks.choice(program, "program, if it is no function,", PROGRAMS)
            program = PROGRAMS[program]
        if not (sizes := arguments.fanouts(sizes, "sizes")):
            raise ValueError("sizes must hold at least one layer")

        self._parameters = parameters
        parameters = _checked(parameters, "parameters", lists.device)
        self._forms = _forms(parameters)
        constants = _checked(constants, "constants", lists.device)
        for name, tensor in (("weights", weights), *constants.items()):
            if isinstance(tensor, Tensor) and tensor.requires_grad:
                raise ValueError(
                    f"{name} requires a gradient, but is copied once: pass it in parameters, "
                    "or detach it"
                )
        if shared := constants.keys() & parameters.keys():
            raise ValueError(f"{shared.pop()!r} is among both constants and parameters")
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
        graph = trace(program, lists, sizes, values, constants, parameters)
        optimise(graph, Workload(lists, self._width, pinned), self._passes)
        with building(lists.offsets):
            fixed = {("user", name): tensor.detach().clone() for name, tensor in constants.items()}
            own = {("sampler", "graph"): Whole(lists), ("sampler", "weights"): values}
            self._plan = Plan(graph, {**fixed, **own}, "hoist" in self._passes)

    def explain(self) -> str:
        """The optimised plan, a step a line, with the chosen layouts, methods and kernels."""
        return explain(self._plan)

    def sample(self, seeds: Tensor, seed: int | None = None) -> list[Block]:
        """One mini-batch, outside the epochs."""
        seeds = self._lists.checked_ids(seeds, self._lists.num_rows, "seeds")
        return self._group(Frontier.cut(seeds, max(len(seeds), 1)), make_key(seed))[0]

    def _group(self, frontier: Frontier, key: Key) -> list[list[Block]]:
        parameters = _checked(self._parameters, "parameters", self._lists.device)
        if (forms := _forms(parameters)) != self._forms:
            raise ValueError(f"the parameters were traced as {self._forms}, but are now {forms}")
        live = {("user", name): tensor for name, tensor in parameters.items()}
        layers = self._plan.run({**live, ("sampler", "seeds"): frontier, ("sampler", "key"): key})
        return list(map(list, zip(*(layer.blocks for layer in reversed(layers)), strict=True)))

    def _batches(self, key: Key) -> Iterator[list[Block]]:
        seeds, width, first = self._ordered_seeds(key), self._width, 0
        while first < len(self):
            last = min(first + (self._group_size or 1), len(self))
            frontier = Frontier.cut(seeds[first * width : last * width], width)
            with drawing(last - first):
                group = self._group(frontier, key._replace(batch=first))
            if self._group_size is None:  # the first mini-batch shows how large they are
                self._group_size = group_size_for(self._plan.each.steps, self._lists, group[0])
            yield from group
            first = last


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

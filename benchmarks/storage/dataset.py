"""A skewed graph of any size, written to ``.npy`` files piece by piece.

Nodes form communities, in which the weights are log-normal. A node's in-degree is proportional to
its weight, and so is its chance of being a source. Ids are shuffled, so they show no locality.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
import torch
from numpy.lib import format as npy
from torch import Tensor

COMMUNITY, MEAN_DEGREE, WIDTH, CLASSES = 8192, 15, 128, 16
_COMMUNITIES, _SKEW, _BASE_WEIGHT, _INSIDE = 3900, 1.7, 0.25, 0.8
FANOUTS = (10, 10, 10)
HEADER = 4096
"""Where the data of each file starts, so that a peer's direct reads are aligned."""
_STEP, _TICKETS = 2**18, 2**20


@dataclass(frozen=True)
class Dataset:
    """``sources`` and ``offsets`` are the CSC form, which the peers read."""

    folder: Path
    scale: float

    @property
    def num_nodes(self) -> int:
        return COMMUNITY * max(round(_COMMUNITIES * self.scale), 1)

    @property
    def batch_size(self) -> int:
        """It shrinks with the graph, or one mini-batch would outgrow a fifth of that."""
        return max(round(1000 * min(self.scale, 1)), 1)

    def file(self, name: str) -> Path:
        return self.folder / f"{name}.npy"

    def mapped(self, name: str) -> np.memmap:
        return np.load(self.file(name), mmap_mode="r")

    @property
    def nbytes(self) -> int:
        names = "sources", "destinations", "features", "labels"
        return sum(self.file(name).stat().st_size for name in names)

    def seeds(self) -> Tensor:
        """A hundredth of the nodes, in random order."""
        chosen = np.random.default_rng(0).choice(self.num_nodes, self.num_nodes // 100, False)
        return torch.from_numpy(chosen)

    @contextmanager
    def _writing(self, name: str, dtype: str, *shape: int) -> Iterator[BinaryIO]:
        fields = repr({"descr": dtype, "fortran_order": False, "shape": shape}).encode()
        room = HEADER - len(npy.magic(1, 0)) - 2
        with self.file(name).open("wb") as file:
            file.write(
                npy.magic(1, 0) + room.to_bytes(2, "little") + fields.ljust(room - 1) + b"\n"
            )
            yield file

    def generate(self, device: torch.device) -> None:
        nodes, generator = self.num_nodes, torch.Generator(device).manual_seed(0)

        def below(high: int, count: int) -> Tensor:
            return torch.randint(high, (count,), generator=generator, device=device)

        def uniform(*shape: int) -> Tensor:
            return torch.rand(shape, generator=generator, device=device)

        weights = _weights(device)
        tickets = (torch.arange(_TICKETS, device=device) + 0.5) / _TICKETS * weights.sum()
        members = torch.searchsorted(weights.cumsum(0), tickets).clamp_(max=COMMUNITY - 1)
        id_at = torch.randperm(nodes, generator=generator, device=device, dtype=torch.int32)
        place_of = id_at.argsort()
        degrees = (weights * MEAN_DEGREE).round().long()[place_of % COMMUNITY]
        offsets = torch.nn.functional.pad(degrees.cumsum(0), (1, 0))
        edges = int(offsets[-1])
        self.folder.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            files = [
                stack.enter_context(self._writing(*table))
                for table in (
                    ("sources", "<i4", edges),
                    ("destinations", "<i4", edges),
                    ("features", "<f4", nodes, WIDTH),
                    ("labels", "<i8", nodes),
                )
            ]
            for ids in torch.arange(nodes, device=device).split(_STEP):
                dst = ids.repeat_interleave(degrees[ids])
                own, other = place_of[dst] // COMMUNITY, below(nodes // COMMUNITY, len(dst))
                community = torch.where(uniform(len(dst)) < _INSIDE, own, other)
                src = id_at[community * COMMUNITY + members[below(_TICKETS, len(dst))]]
                labels = place_of[ids] // COMMUNITY % CLASSES
                pieces = src, dst.int(), uniform(len(ids), WIDTH), labels
                for file, piece in zip(files, pieces, strict=True):
                    file.write(piece.cpu().numpy().data)
        with self._writing("offsets", "<i8", nodes + 1) as file:
            file.write(offsets.cpu().numpy().data)


def _weights(device: torch.device) -> Tensor:
    """Of a community's members. Their mean is 1."""
    quantiles = (torch.arange(COMMUNITY, device=device, dtype=torch.float64) + 0.5) / COMMUNITY
    weights = torch.exp(_SKEW * torch.special.ndtri(quantiles) - _SKEW**2 / 2) + _BASE_WEIGHT
    return weights / weights.mean()

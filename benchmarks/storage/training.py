"""Epochs of PyG's own models, from the store and from memory. Both are patched."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch.nn.functional import cross_entropy
from torch_geometric.data import Data
from torch_geometric.loader import NeighborLoader
from torch_geometric.nn import GAT, GCN, GraphSAGE

import adaptive_gnn as ag
from adaptive_gnn.tools.workloads.meters import time_once
from benchmarks.case import Record
from benchmarks.storage.dataset import CLASSES, FANOUTS, WIDTH
from benchmarks.storage.steps import Setting

MODELS = {"gcn": GCN, "sage": GraphSAGE, "gat": partial(GAT, heads=4)}
_HIDDEN, _WARM_UP = 256, 3


class _Trainer:
    def __init__(self, name: str, device: torch.device) -> None:
        torch.manual_seed(0)
        self._model = MODELS[name](WIDTH, _HIDDEN, len(FANOUTS), CLASSES).to(device)
        self._optimizer, self._device = torch.optim.Adam(self._model.parameters()), device

    def _steps(self, batches: Iterable[Any]) -> None:
        for batch in batches:
            logits = self._model(batch.x, batch.edge_index)[: batch.batch_size]
            self._optimizer.zero_grad()
            cross_entropy(logits, batch.y[: batch.batch_size]).backward()
            self._optimizer.step()

    def seconds(self, batches: Iterable[Any]) -> float:
        return time_once(partial(self._steps, batches), self._device)


def _in_memory(setting: Setting) -> NeighborLoader:
    """The fastest loader for data in RAM: edges go to the GPU, which reads pinned features."""
    src, dst, x, y = (
        torch.from_numpy(np.load(setting.data.file(name)))
        for name in ("sources", "destinations", "features", "labels")
    )
    edge_index = torch.stack([src, dst]).long()
    data, seeds = Data(x=x, y=y, edge_index=edge_index), setting.data.seeds()
    return NeighborLoader(
        data, list(FANOUTS), seeds, batch_size=setting.data.batch_size, is_sorted=True
    )


def epochs(setting: Setting) -> Iterator[Record]:
    """The store's loader keeps its cache from one model to the next, as between epochs."""
    device, disk_rate, start = setting.device, setting.disk_rate(), time.perf_counter()
    torch.backends.cuda.matmul.allow_tf32 = True
    on_gpu = {"gpu_budget": setting.budget} if device.type == "cuda" else {}
    with ag.patch(sample_on=device):
        memory, stored = _in_memory(setting), setting.loader(device=device, **on_gpu)
        print(f"the graph is in memory after {time.perf_counter() - start:.0f} s", flush=True)
        for name in MODELS:
            trainer = _Trainer(name, device)
            trainer.seconds(islice(memory, _WARM_UP))
            yield {
                "step": f"epoch {name}",
                "memory_seconds": trainer.seconds(memory),
                "seconds": trainer.seconds(batch.to_pyg() for batch in stored),
                "stats": stored.stats(),
                "disk_bytes_per_second": disk_rate,
                **on_gpu,
            }

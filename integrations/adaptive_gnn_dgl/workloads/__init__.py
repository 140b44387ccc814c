"""Stock DGL models, for `adaptive_gnn.tools.workloads` to train and time."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

import adaptive_gnn

with adaptive_gnn.patch():  # on a current PyTorch, DGL imports only under the patch
    import dgl.data

from adaptive_gnn.tools.workloads.framework import Framework
from adaptive_gnn_dgl import seams
from adaptive_gnn_dgl.build import HAS_CUDA

from .models import Model
from .task import graph_task

_KEYS = ("feat", "label", "train_mask", "val_mask", "test_mask")


def read_planetoid(name: str, root: str) -> list[torch.Tensor]:
    graph = getattr(dgl.data, f"{name.capitalize()}GraphDataset")(raw_dir=root, verbose=False)[0]
    return [torch.stack(graph.edges()).long(), *(graph.ndata[key] for key in _KEYS)]


@contextmanager
def without_libxsmm() -> Iterator[None]:
    """Makes DGL a reference: libxsmm's gradient of a max over many wide messages is wrong."""
    before = dgl.is_libxsmm_enabled()
    dgl.use_libxsmm(False)
    try:
        yield
    finally:
        dgl.use_libxsmm(before)


FRAMEWORK = Framework(
    "DGL", Model, lambda: seams.switch, read_planetoid, graph_task, HAS_CUDA, without_libxsmm
)

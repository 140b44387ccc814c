"""Stock DGL models, for `adaptive_gnn.tools.workloads` to train and time."""

import importlib

import adaptive_gnn

with adaptive_gnn.patch():  # on a current PyTorch, DGL imports only under the patch
    importlib.import_module("dgl")

from adaptive_gnn.tools.workloads.framework import Framework
from adaptive_gnn_dgl import seams
from adaptive_gnn_dgl.build import HAS_CUDA

from .models import Model
from .planetoid import read_planetoid
from .reference import without_libxsmm
from .task import graph_task

FRAMEWORK = Framework(
    "DGL", Model, lambda: seams.switch, read_planetoid, graph_task, HAS_CUDA, without_libxsmm
)

"""Stock DGL models, for `adaptive_gnn.tools.workloads` to train and time."""

import importlib
from functools import partial

import adaptive_gnn

with adaptive_gnn.patch():  # on a current PyTorch, DGL imports only under the patch
    importlib.import_module("dgl")

from adaptive_gnn.tools.workloads import comparison, fitting
from adaptive_gnn.tools.workloads.framework import Framework
from adaptive_gnn_dgl import seams
from adaptive_gnn_dgl.build import HAS_CUDA

from .models import Model
from .planetoid import load_planetoid
from .reference import without_libxsmm
from .task import graph_task

__all__ = ["FRAMEWORK", "compare", "fit", "load_planetoid"]

FRAMEWORK = Framework("DGL", Model, lambda: seams.switch, graph_task, HAS_CUDA, without_libxsmm)
compare = partial(comparison.compare, FRAMEWORK)
fit = partial(fitting.fit, FRAMEWORK)

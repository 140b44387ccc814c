"""Stock PyG models, for `adaptive_gnn.tools.workloads` to train and time."""

from adaptive_gnn.tools.workloads.framework import Framework
from adaptive_gnn_pyg import seams

from .models import Model
from .planetoid import read_planetoid

FRAMEWORK = Framework("PyG", Model, lambda: seams.bindings().switch, read_planetoid)

"""Stock PyG models, for `adaptive_gnn.tools.workloads` to train and time."""

from functools import partial

from adaptive_gnn.tools.workloads import comparison, fitting
from adaptive_gnn.tools.workloads.framework import Framework
from adaptive_gnn_pyg import seams

from .models import Model
from .planetoid import load_planetoid

__all__ = ["FRAMEWORK", "compare", "fit", "load_planetoid"]

FRAMEWORK = Framework("PyG", Model, lambda: seams.bindings().switch)
compare = partial(comparison.compare, FRAMEWORK)
fit = partial(fitting.fit, FRAMEWORK)

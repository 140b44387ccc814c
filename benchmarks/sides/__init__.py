"""Further ways to run a case's PyG model, beside stock and patched: peers, and our own modes."""

from functools import partial

from adaptive_gnn.tools.workloads.framework import MODELS
from benchmarks.models import GRAPH_MODELS

from . import dgl_models, pyg_models
from .side import Side

_compiled = partial(Side, compiled=True, steps=("train",))
_static = partial(pyg_models.compiled, static=True)
_WITH_WRITTEN = (*MODELS, *GRAPH_MODELS)
"""The `models` suite sets these sides up itself, in `written`."""

SIDES = {
    "compiled": _compiled(pyg_models.patched_and_compiled, ours=True, models=_WITH_WRITTEN),
    "replay": Side(pyg_models.unchanged, ours=True, replayed=True, models=_WITH_WRITTEN),
    "pyg-compile": _compiled(pyg_models.compiled, models=_WITH_WRITTEN),
    "pyg-compile-static": _compiled(_static, places=(("cnr-2000", 64),)),
    "pyg-csr": Side(pyg_models.with_csr, models=pyg_models.FUSED_WITH_CSR),
    "dgl": Side(dgl_models.set_up),
}

"""Further ways to run a case's PyG model, beside stock and patched: peers, and our own modes."""

from functools import partial

from . import dgl_models, pyg_models
from .side import Side

_TRAINING = ("train",)

SIDES = {
    "compiled": Side(pyg_models.patched_and_compiled, ours=True, steps=_TRAINING),
    "replay": Side(pyg_models.unchanged, ours=True, replayed=True),
    "pyg-compile": Side(pyg_models.compiled, steps=_TRAINING),
    "pyg-compile-static": Side(partial(pyg_models.compiled, static=True), steps=_TRAINING),
    "pyg-csr": Side(pyg_models.with_csr, models=pyg_models.FUSED_WITH_CSR),
    "dgl": Side(dgl_models.set_up),
}

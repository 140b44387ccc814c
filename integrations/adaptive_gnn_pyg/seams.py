"""Every place at which PyG is patched."""

from __future__ import annotations

from adaptive_gnn_pyg import aggregate, gather, loops, normalisation, scatter, softmax, spmm
from adaptive_gnn_pyg.layers import seams as layers
from adaptive_gnn_pyg.rebinding import Bindings
from adaptive_gnn_pyg.sampling import loaders, neighbor_sampler, node2vec, saint, shadow

_MESSAGE_PASSING = (aggregate, gather, layers, loops, normalisation, scatter, softmax, spmm)
_SAMPLING = (loaders, neighbor_sampler, node2vec, saint, shadow)
_SEAMS = [seam for module in (*_MESSAGE_PASSING, *_SAMPLING) for seam in module.SEAMS]


def bindings() -> Bindings:
    return Bindings(_SEAMS)


def install() -> None:
    bindings().switch(True)


def uninstall() -> None:
    if any(seam.active for seam in _SEAMS):  # finding the bindings reads every loaded module
        bindings().switch(False)

"""Stands in for ``torch_sparse``."""

# ruff: noqa: F401

import sys as _sys

from .arithmetic import add, add_, add_nnz, add_nnz_, mul, mul_, mul_nnz, mul_nnz_
from .cat import cat
from .diag import fill_diag, get_diag, remove_diag, set_diag
from .functional import (
    coalesce,
    eye,
    from_scipy,
    from_torch_sparse,
    spadd,
    spmm,
    spspmm,
    to_scipy,
    to_torch_sparse,
    transpose,
)
from .matmul import matmul
from .ordering import partition, reverse_cuthill_mckee
from .reduce import max, mean, min, sum
from .sample import random_walk, saint_subgraph, sample, sample_adj
from .selection import (
    __narrow_diag__,
    index_select,
    index_select_nnz,
    masked_select,
    masked_select_nnz,
    narrow,
    permute,
    select,
    t,
)
from .storage import SparseStorage
from .tensor import SparseTensor

__version__ = "0.6.18"
__all__ = [name for name, value in globals().items() if callable(value)]

_ORIGINAL_MODULES = {
    "arithmetic": ("add", "mul"),
    "functional": ("coalesce", "convert", "eye", "spadd", "spmm", "spspmm", "transpose"),
    "ordering": ("bandwidth", "metis"),
    "sample": ("rw", "saint"),
    "selection": ("index_select", "masked_select", "narrow", "permute", "select"),
}
"""For each of ours. Programs import functions from them too."""

for _ours, _names in _ORIGINAL_MODULES.items():
    for _name in _names:
        _sys.modules[f"{__name__}.{_name}"] = _sys.modules[f"{__name__}.{_ours}"]
        globals().setdefault(_name, _sys.modules[f"{__name__}.{_ours}"])

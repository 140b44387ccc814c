"""Output tensors whose first write does not fault once for every 4 KiB."""

from __future__ import annotations

import ctypes
import mmap
from functools import cache
from typing import Any

import torch
from torch import Tensor

_HUGE_PAGE = 2**21


@cache
def _madvise() -> Any:
    function = ctypes.CDLL(None).madvise
    function.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)
    return function


def empty(shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    """Asks Linux for huge pages, as NumPy does. A refusal costs only time."""
    out = torch.empty(shape, dtype=dtype, device="cpu")
    if out.nbytes >= 2 * _HUGE_PAGE and hasattr(mmap, "MADV_HUGEPAGE"):
        skipped = -out.data_ptr() % _HUGE_PAGE
        length = (out.nbytes - skipped) // _HUGE_PAGE * _HUGE_PAGE
        _madvise()(out.data_ptr() + skipped, length, mmap.MADV_HUGEPAGE)
    return out

"""The sizes from which our kernels beat stock code on a GPU, Python included."""

from __future__ import annotations

from typing import NamedTuple


class BreakEven(NamedTuple):
    """A call is left to stock code unless it reaches either size. Work is edges x features.

    The sizes are far higher for a new graph than for a familiar one. They depend on the speed of
    the host, so ``tune`` measures them again; the defaults suit an H200 with a slow one.
    """

    new_edges: int = 2**20
    new_work: int = 2**27
    familiar_edges: int = 2**19
    familiar_work: int = 2**26

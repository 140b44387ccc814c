"""Spreads NumPy calls, which release the GIL, over the threads that PyTorch may use."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from typing import Any, TypeVar

from adaptive_gnn.device.host.pool import run_ranges

T = TypeVar("T")
R = TypeVar("R")

# Fixed, so that neither memory nor results depend on the number of threads.
_AT_ONCE = 2


def together(*calls: Callable[[], Any]) -> list[Any]:
    results: list[Any] = [None] * len(calls)

    def run(index: int, _: int) -> None:
        results[index] = calls[index]()

    run_ranges(run, [(index, index + 1) for index in range(len(calls))])
    return results


def mapped(function: Callable[[T], R], pieces: Iterable[T]) -> Iterator[R]:
    """``map``, on two pieces at once. Nothing runs while the caller has control."""
    rest = iter(pieces)
    while batch := list(islice(rest, _AT_ONCE)):
        yield from together(*(partial(function, piece) for piece in batch))


def feed(consume: Callable[[T], object], pieces: Iterable[T]) -> None:
    """Makes each piece while the one before it is consumed.

    Not for the user's inputs: a tensor on a GPU must be read on the caller's stream.
    """
    advance = partial(next, iter(pieces), None)
    piece = advance()
    while piece is not None:
        piece, _ = together(advance, partial(consume, piece))

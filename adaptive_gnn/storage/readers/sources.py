"""What every reader produces."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from errno import EINVAL
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

# The size of one piece of binary input. It does not follow the budget, so that the store does not.
PIECE_BYTES = 1 << 20
TWO_KINDS = "its rows and columns are two kinds of node, and a store has one"

# Node ids: int64, or names in UTF-8 with a NUL between each two.
Ids: TypeAlias = np.ndarray | bytes
# Given the edges and the number of nodes, it raises if the two columns may be of two kinds.
KindCheck: TypeAlias = Callable[[Iterable[np.ndarray], int], None]


class InputError(ValueError):
    """An input that cannot be converted as it is."""


class InputNote(UserWarning):
    """Something in an input was left out, or read in one of several possible ways."""


@contextmanager
def refusing(errors: tuple[type[Exception], ...], fault: str) -> Iterator[None]:
    """Makes what a library raises on bad bytes an InputError. The system's own errors pass."""
    try:
        yield
    except errors as error:
        # A damaged offset makes a seek fail with EINVAL.
        if isinstance(error, InputError) or getattr(error, "errno", None) not in (None, EINVAL):
            raise
        raise InputError(f"{fault}: {error}") from None


def tell(message: str) -> None:
    warnings.warn(message, InputNote, stacklevel=2)


def tell_left_out(source: str, what: Iterable[str]) -> None:
    if listed := listing(what):
        tell(f"{source}: not stored: {listed}")


def listing(items: Iterable[str], most: int = 12) -> str:
    items = list(items)
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(items[:most]) + more


def shown(text: str) -> str:
    return repr(text if len(text) <= 60 else text[:57] + "...")


@dataclass
class Edges:
    """``pieces`` yields the source and the destination of each edge in turn."""

    name: str
    pieces: Callable[[], Iterator[Ids]]
    count: int | None = None
    # Known where the input states it. Every id is then an integer from ``first_id`` on.
    num_nodes: int | None = None
    first_id: int | None = None
    # Whether the ids are positions by convention, as in an edge_index, and cheap to read again.
    is_array: bool = False
    # Which edges stand for their reverse as well: all but self loops, or all.
    implied: Literal["none", "links", "all"] = "none"
    # Where rows remove edges too: for each piece, each row's +1 or -1 and its time.
    changes: Callable[[], Iterator[np.ndarray]] | None = None
    # Where some pairs only name a node: for each piece, which pairs are edges.
    are_edges: Callable[[], Iterator[np.ndarray]] | None = None
    check_kinds: KindCheck | None = None
    reader_bytes: int = 0


class Piece(NamedTuple):
    values: np.ndarray
    keys: Ids | None = None
    places: np.ndarray | None = None  # each row's line, or number, where there are keys
    blank: np.ndarray | None = None  # the labels that were left empty, and are 0 in ``values``


@dataclass
class Rows:
    """A row of values for each node."""

    name: str
    pieces: Callable[[], Iterator[Piece]]
    shape: tuple[int, ...]  # of one row
    # The type of the values. Pieces of text may come as int64 before one shows that it is float32.
    dtype: np.dtype
    count: int | None = None
    keyed: bool = False
    # Whether the user or the format says that the rows are in the order of the ids.
    order_is_stated: bool = False
    # Why the first row may be a header, and the option that settles it.
    header_doubt: str | None = None
    is_array: bool = False
    bits_of: str | None = None  # a dtype that NumPy lacks, whose bits the values hold
    may_lack: bool = False  # whether a node may have no row, or a blank one
    # Why its rows may belong to other nodes, which having a row for every node would have shown.
    doubt_if_partial: str | None = None
    key_title: str | None = None  # in a header that was guessed, and so could be a node's name
    fill: int | None = None  # what the user wants such a node to get
    classes: list[str] | None = None  # the names that the values number
    place: str = "row"
    reader_bytes: int = 0
    # The columns that are neither key nor value, with their titles.
    unused: dict[int, str] = field(default_factory=dict)


@dataclass
class Dataset:
    """Edges, and what came with them."""

    edges: Edges
    # What opens the "features" and the "labels".
    values: Mapping[str, Callable[[], Rows]] = field(default_factory=dict)
    # What else the input holds, as a note names it.
    others: list[str] = field(default_factory=list)


class Parts(NamedTuple):
    """A framework's graph object, taken apart by its integration."""

    src: object
    dst: object
    num_nodes: int
    values: dict[str, object]  # its "features" and "labels"
    others: list[str]

"""Finds out which sizes among a step's arguments change from call to call."""

from __future__ import annotations

import weakref
from collections import deque
from typing import TYPE_CHECKING, Any

from torch import Tensor

from adaptive_gnn.replaying.ledger import FREQUENT

if TYPE_CHECKING:
    from adaptive_gnn.replaying.call import Call

Numbers = tuple[int, ...]

LEAST_SHAPES = 8
"""Fewer are captured one by one, and would say little about those to come."""
_KEPT_CALLS, _KEPT_FORMS, _KEPT_PATTERNS = 64, 8, 4


def layout_of(tensor: Tensor) -> list[tuple[int, bool]] | None:
    """Its dimensions, innermost first, each with whether it leaves gaps. None if contiguous."""
    if tensor.is_contiguous():
        return None
    layout, span = [], 1
    for dim in sorted(range(tensor.dim()), key=lambda dim: (tensor.stride(dim), -dim)):
        layout.append((dim, tensor.stride(dim) != span))
        span = tensor.stride(dim) * tensor.shape[dim]
    return layout


class Sizes:
    """A call's lengths and whole numbers, apart from the ``form`` that holds them."""

    __slots__ = ("dims", "form", "numbers", "plain")

    def __init__(self, signature: tuple[Any, ...], tensors: list[Tensor]) -> None:
        form, numbers = list(signature[0]), list[int]()
        self.dims: dict[int, int] = {}
        """For each tensor, the slot of its first length among the numbers."""
        self.plain: dict[int, int] = {}
        """For each ``int``, by its place in the outline, its slot."""
        for i, entry in enumerate(form):
            if entry[0] is int:
                self.plain[i], form[i] = len(numbers), int
                numbers.append(entry[1])
            elif type(entry) is tuple and len(entry) == 3 and type(entry[2]) is tuple:
                cls, place, (shape, _, *traits) = entry
                form[i] = cls, place, len(shape), layout_of(tensors[place]), traits
                self.dims[place] = len(numbers)
                numbers += shape
        self.form, self.numbers = (form, *signature[1:]), tuple(numbers)


def _changes(values: Numbers) -> bool:
    """Two values are a full batch and a last short one, which each get a capture."""
    distinct = set(values)
    return len(distinct) > 2 or (len(distinct) == 2 and 0 in distinct)


class Pattern:
    """Calls of one form, in which each number is fixed, changes, or equals an earlier one."""

    def __init__(self, form: Any, fixed: dict[int, int], calls: list[Numbers]) -> None:
        self.form, self._fixed, self.calls = form, fixed, deque(calls, _KEPT_CALLS)
        self.refreshed: list[int] = []
        """The tensors that are copied in. The others were the same in all calls."""
        first: dict[Numbers, int] = {}
        self.sources = {
            slot: first.setdefault(values, slot)
            for slot, values in enumerate(zip(*calls, strict=True))
            if slot not in fixed
        }
        """For each slot that changes, the first that has always equalled it."""

    def matches(self, sizes: Sizes) -> bool:
        read = sizes.numbers.__getitem__
        return (
            sizes.form == self.form
            and [*map(read, self._fixed)] == [*self._fixed.values()]
            and [*map(read, self.sources)] == [*map(read, self.sources.values())]
        )


class _Form:
    def __init__(self, call: Call) -> None:
        self.form = call.sizes.form
        self._calls: deque[Numbers] = deque(maxlen=_KEPT_CALLS)
        self._patterns: list[Pattern] = []
        self._steady = dict(enumerate(map(weakref.ref, call.tensors)))

    def note(self, call: Call) -> Pattern | None:
        sizes, tensors = call.sizes, call.tensors
        is_frequent = sizes.numbers in [*self._calls][-FREQUENT:]
        self._calls.append(sizes.numbers)
        if any(held() is not tensors[i] for i, held in self._steady.items()):
            self._steady = {i: held for i, held in self._steady.items() if held() is tensors[i]}
            self._patterns.clear()
        if is_frequent:
            return None
        for pattern in self._patterns:
            if pattern.matches(sizes):
                pattern.calls.append(sizes.numbers)
                return pattern
        if found := self._pattern_of(sizes):
            found.refreshed = [i for i in range(len(tensors)) if i not in self._steady]
            self._patterns = [found, *self._patterns][:_KEPT_PATTERNS]
        return found

    def _pattern_of(self, sizes: Sizes) -> Pattern | None:
        if len(set(self._calls)) < LEAST_SHAPES:
            return None
        columns = enumerate(zip(*self._calls, strict=True))
        fixed = {slot: values[-1] for slot, values in columns if not _changes(values)}
        alike = [call for call in self._calls if all(call[i] == n for i, n in fixed.items())]
        lengths = [slot for slot in range(len(sizes.numbers)) if slot not in sizes.plain.values()]
        shapes = [tuple(call[slot] for slot in lengths) for call in alike]
        if len(set(shapes)) < LEAST_SHAPES or shapes[-1] in (min(shapes), max(shapes)):
            return None  # sizes that only grow, or only shrink, would leave any envelope
        columns = enumerate(zip(*alike, strict=True))
        fixed = {slot: values[0] for slot, values in columns if len(set(values)) == 1}
        return Pattern(self.form, fixed, alike)


class History:
    """Of the calls that no capture has taken. It keeps none of their tensors."""

    def __init__(self) -> None:
        self._forms: list[_Form] = []

    def note(self, call: Call) -> Pattern | None:
        """The call's pattern, once its sizes are known to keep changing."""
        form = call.sizes.form
        known = next((each for each in self._forms if each.form == form), None) or _Form(call)
        self._forms = [known, *(each for each in self._forms if each is not known)][:_KEPT_FORMS]
        return known.note(call)

"""A snapshot of the Python state that a step can read, and a quick test that it still holds.

The test runs on every replay, so it loops in C: it lists the objects in all places, and compares
their addresses. Only those that differ are looked at in Python.
"""

from __future__ import annotations

import ctypes
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial, reduce
from itertools import chain, compress, count, repeat
from operator import attrgetter, is_, is_not, setitem
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import Parameter

from adaptive_gnn.replaying import trees
from adaptive_gnn.replaying.namespaces import Namespaces
from adaptive_gnn.replaying.places import field_name, item_name
from adaptive_gnn.replaying.reach import Reach
from adaptive_gnn.replaying.trees import MISSING
from adaptive_gnn.replaying.walk import places_of

_TENSOR_FACTS: tuple[Callable[[Tensor], Any], ...] = (
    Tensor.data_ptr,
    Tensor.stride,
    Tensor.numel,
    attrgetter("dtype"),
    attrgetter("requires_grad"),
)
_PLAIN_CONTAINERS = (dict, OrderedDict, list, set)
_WORD = ctypes.sizeof(ctypes.c_size_t)
_grad = attrgetter("grad")


def _addresses(values: list[Any]) -> bytes:
    """The ``id`` of each, from the array to which CPython points after the length of a list."""
    start = ctypes.c_size_t.from_address(id(values) + object.__basicsize__ + _WORD).value
    return ctypes.string_at(start, len(values) * _WORD)


class Assignment(NamedTuple):
    setter: Callable[..., None]
    owner: Any
    key: Any
    value: Any

    def outline(self) -> Any:
        return id(self.owner), self.key, repr(self.value)


class State:
    def __init__(self, step: Any, arguments: Iterable[Any], reach: Reach) -> None:
        places = places_of(step, arguments, reach)
        self.reach, self.obstacle, self.structure = reach, places.obstacle, places.structure
        self.tensors = [tensor for tensor, _ in places.tensors]
        self.doubt, self.names = places.doubt, places.names
        self.reads_finishers = places.reads_finishers
        self.spaces = Namespaces(places.spaces)
        self.leaves = [
            tensor
            for tensor in self.tensors
            if type(tensor) is Parameter or (tensor.is_leaf and tensor.requires_grad)
        ]
        self._places = places
        wholes = [*places.namespaces, *places.containers]
        self._copies = [(whole, _contents(whole)) for whole, _ in wholes]
        self._wholes = [*wholes, *places.growing]
        self._sized = [whole for whole, _ in self._wholes]
        self._views: list[Iterable[Any]] = []
        self._slots: list[tuple[Any, Any, Callable[[], str]]] = []
        """For each value: its owner and key if it can be assigned, and its name."""
        for whole, name in places.namespaces:
            self._add_values(whole, partial(field_name, name))
        for whole, name in places.containers:
            if whole and isinstance(whole, dict):
                self._add_values(whole, partial(item_name, name))
            if whole:
                self._views.append(_keys(whole) if isinstance(whole, dict) else whole)
                self._slots += [(None, None, partial(str, name))] * len(whole)
        self._slots += [(None, None, partial(str, name)) for _, name in places.readings]
        self._readings = [read for read, _ in places.readings]
        self._summarisers = [summarise for summarise, _ in places.summaries]
        singles = (*places.items, *places.attributes)
        self._slots += [(owner, key, partial(str, name)) for owner, key, name in singles]
        self._items = [[place[i] for place in places.items] for i in (0, 1)]
        self._attributes = [[place[i] for place in places.attributes] for i in (0, 1)]

        self._sizes = list(map(len, self._sized))
        self._empty: list[Any] = []
        """Most are, being for hooks, and the truth of those is the quickest to test."""
        self._counted: list[Any] = []
        for whole in self._sized:
            is_empty = type(whole) in _PLAIN_CONTAINERS and not whole
            (self._empty if is_empty else self._counted).append(whole)
        self._counts = list(map(len, self._counted))
        self._values = self._read()
        self._addresses: bytes | None = None
        self._facts = self._read_facts()
        guards: Any = torch._C._dynamo.guards.TensorGuards  # PyTorch 2.4 cannot import it by name
        self._have_their_form = guards(
            *self.tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None
        ).check
        """Compares all facts but the address, and more besides."""
        self._memory = [tensor.data for tensor in self.tensors]
        """Held, so that other data cannot come to lie at the same address."""
        self._summaries = self._summarise()
        self._has_grad = self._read_grads()

    def reaches(self, value: Any) -> bool:
        return id(value) in self._places.seen

    def reaches_any(self, cls: type) -> bool:
        return cls in map(type, self._places.seen.values())

    def _add_values(self, whole: dict[Any, Any], name: Callable[[Any], str]) -> None:
        self._views.append(dict.values(whole))
        self._slots += [(whole, key, partial(name, key)) for key in dict.keys(whole)]

    def _read(self) -> list[Any]:
        values: list[Any] = reduce(list.__iadd__, self._views, [])
        values += [read() for read in self._readings]
        values += map(dict.get, *self._items, repeat(MISSING))
        values += map(getattr, *self._attributes, repeat(MISSING))
        return values

    def _summarise(self) -> list[Any]:
        return [summarise() for summarise in self._summarisers]

    def _read_facts(self) -> list[list[Any]]:
        return [list(map(fact, self.tensors)) for fact in _TENSOR_FACTS]

    def _has_same_facts(self) -> bool:
        if self._have_their_form(*self.tensors):
            return list(map(Tensor.data_ptr, self.tensors)) == self._facts[0]
        return self._read_facts() == self._facts

    def _read_grads(self) -> list[bool]:
        return list(map(is_not, map(_grad, self.leaves), repeat(None)))

    def _changed_values(self) -> Iterator[tuple[int, Any]]:
        """An equal value is adopted, so that the next test is quick again."""
        values = self._read()
        for i in compress(count(), map(is_not, values, self._values)):
            if trees.is_same(values[i], self._values[i]):
                self._values[i], self._addresses = values[i], None
            else:
                yield i, values[i]

    def _has_same_values(self) -> bool:
        if self._addresses is None:
            self._addresses = _addresses(self._values)
        return _addresses(self._read()) == self._addresses or not any(self._changed_values())

    def holds(self) -> bool:
        try:
            return (
                not any(self._empty)
                and list(map(len, self._counted)) == self._counts
                and self._has_same_values()
                and self._has_same_facts()
                and self._read_grads() == self._has_grad
                and self.spaces.hold()
                and self._summarise() == self._summaries
            )
        except ValueError:  # a variable of a closure was deleted
            return False

    def _reshaped(self) -> str | None:
        """The name of a container, tensor or array that has changed."""
        places = self._places
        for names, now, before in (
            (self._wholes, map(len, self._sized), self._sizes),
            (places.tensors, zip(*self._read_facts(), strict=True), zip(*self._facts, strict=True)),
            (places.summaries, self._summarise(), self._summaries),
        ):
            for (_, name), a, b in zip(names, now, before, strict=True):
                if a != b:
                    return name
        return None

    def difference(self) -> str | None:
        """The name of something that has changed, gradients apart."""
        try:
            names = (self._slots[i][2]() for i, _ in self._changed_values())
            return self._reshaped() or next(names, None) or self.spaces.difference()
        except ValueError:
            return "a deleted variable"

    def assignments(self) -> list[Assignment] | str:
        """What repeats the changes since the snapshot, such as those of ``model.train()``; or the
        name of a change that is more than the assignment of a plain value."""
        if name := self._reshaped():
            return name
        repeats: list[Assignment] = []
        for i, value in self._changed_values():
            owner, key, describe = self._slots[i]
            if owner is None or not trees.is_value(value):
                return describe()
            repeats.append(Assignment(self._setter(i), owner, key, value))
        return repeats

    def _setter(self, slot: int) -> Callable[..., None]:
        return setattr if slot >= len(self._slots) - len(self._places.attributes) else setitem

    def _put_back(self, slot: int) -> None:
        owner, key, _ = self._slots[slot]
        if owner is None:
            return
        if self._values[slot] is not MISSING:
            self._setter(slot)(owner, key, self._values[slot])
        elif self._setter(slot) is setitem:
            owner.pop(key, None)
        elif hasattr(owner, key):
            delattr(owner, key)

    def undo(self, assignments: list[Assignment]) -> None:
        """Takes these back, and leaves any other change."""
        places = {(id(owner), key) for _, owner, key, _ in assignments}
        for i, (owner, key, _) in enumerate(self._slots):
            if (id(owner), key) in places:
                self._put_back(i)

    def restore(self) -> None:
        """Undoes what Python code has done since the snapshot, gradients apart."""
        for whole, contents in self._copies:
            now = _contents(whole)
            if len(now) != len(contents) or not all(map(is_, now, contents)):
                _refill(whole, contents)
        for i, _ in list(self._changed_values()):
            self._put_back(i)
        for tensor, data, wanted in zip(self.tensors, self._memory, self._facts[-1], strict=True):
            if tensor.data_ptr() != data.data_ptr():
                tensor.data = data
            if tensor.is_leaf and tensor.requires_grad != wanted:
                tensor.requires_grad = wanted


def _keys(whole: dict[Any, Any]) -> Iterable[Any]:
    return OrderedDict.keys(whole) if isinstance(whole, OrderedDict) else dict.keys(whole)


def _contents(whole: Any) -> list[Any]:
    return list(chain.from_iterable(whole.items()) if isinstance(whole, dict) else whole)


def _refill(whole: Any, contents: list[Any]) -> None:
    whole.clear()
    if isinstance(whole, dict):
        for key, value in zip(contents[::2], contents[1::2], strict=True):
            whole[key] = value
    elif isinstance(whole, list | deque):
        whole.extend(contents)
    else:
        whole.update(contents)

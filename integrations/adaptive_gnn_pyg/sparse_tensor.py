"""Makes PyG's placeholders for ``torch_sparse`` lead to the stand-in.

They are bound by name in many modules, in generated ones and in annotations, so they stay the same
objects. Ours becomes a subclass of their ``SparseTensor``, whose constructors make ours. What
TorchScript reads of them is unchanged, and so is ``WITH_TORCH_SPARSE``.
"""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable, Iterator
from dis import opname
from functools import partial, wraps
from typing import Any

import torch
from torch import Tensor, serialization
from torch_geometric import typing
from torch_geometric.transforms import ToSparseTensor

from adaptive_gnn.capture import seams
from adaptive_gnn.patching import EXTENSIONS

stand_in: Any = importlib.import_module(EXTENSIONS["torch_sparse"])

_LAYOUTS = (torch.sparse_csr, torch.sparse_csc, torch.sparse_coo)
_PICKLED = [stand_in.SparseTensor, stand_in.SparseStorage, stand_in.pickling.blank]
_MATRIX_METHODS = (
    *("coo", "csr", "csc", "nnz", "sizes", "sparse_size", "sparse_sizes", "has_value"),
    *("set_value", "fill_value", "set_diag", "fill_diag", "remove_diag", "get_diag"),
    *("to_symmetric", "is_symmetric", "sample_adj", "saint_subgraph", "random_walk"),
    *("to_torch_sparse_coo_tensor", "to_torch_sparse_csr_tensor", "to_scipy"),
)
"""Those of ``SparseTensor`` that programs call on an ``adj_t``, and that a tensor lacks."""


def is_torch_matrix(value: Any) -> bool:
    """Of the kinds that ``ToSparseTensor`` gives without the extension, or their transposes."""
    if not isinstance(value, Tensor) or value.layout not in _LAYOUTS:
        return False
    return value.sparse_dim() == 2 and value.dim() == 2 + value.dense_dim()


def converted(matrix: Any) -> Any:
    """A ``SparseTensor`` for such a matrix. Anything else stays as it is."""
    is_ours = is_torch_matrix(matrix) and not typing.WITH_TORCH_SPARSE
    return stand_in.tensor.as_sparse_tensor(matrix) if is_ours else matrix


class _MatrixMethod:
    """Only an ``adj_t`` has it, and calls it on its ``SparseTensor``.

    ``hasattr`` and ``getattr`` do not find it: programs tell kinds of matrices apart with them.
    """

    def __init__(self, name: str) -> None:
        self.__name__ = name

    def __call__(self, matrix: Tensor, *args: Any, **kwargs: Any) -> Any:
        return getattr(converted(matrix), self.__name__)(*args, **kwargs)

    def __get__(self, tensor: Any, owner: Any = None) -> Any:
        caller = sys._getframe(1)
        later = super(Tensor, owner if tensor is None else tensor)  # a subclass's other bases
        if hasattr(later, self.__name__):
            return getattr(later, self.__name__)
        if tensor is None:  # torch.compile gets all that ``dir`` lists
            return self
        is_adj_t = is_torch_matrix(tensor) and (tensor.dense_dim() or not tensor.is_sparse)
        if is_adj_t and "CALL" not in opname[caller.f_code.co_code[caller.f_lasti]]:
            return partial(self, tensor)
        raise AttributeError(f"{owner.__name__!r} object has no attribute {self.__name__!r}")


def _noting_weights(forward: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(forward)
    def noting(self: Any, data: Any) -> Any:
        weighted = [s for s in data.edge_stores if "edge_index" in s and self.attr in s]
        out = forward(self, data)
        for store in weighted:
            if is_torch_matrix(matrix := store.get("adj_t")):
                stand_in.weights.note(matrix)
        return out

    return noting


def _disguised(original: Any, function: Callable[..., Any]) -> Any:
    """Calls ``function``, but TorchScript finds the original's source and its globals."""

    def forward(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    return seams.disguised(forward, original, original.__name__, original.__globals__)


def _constructor(placeholder: Any, ours: Any) -> Any:
    original = placeholder.__init__

    def become_ours(self: Any, *args: Any, **kwargs: Any) -> None:
        if type(self) is not placeholder:
            raise TypeError(f"to extend {ours.__name__}, import it from torch_sparse")
        self.__class__ = ours
        ours.__init__(self, *args, **kwargs)

    return _disguised(original, become_ours)


def _on_class(function: Callable[..., Any], _: type, *args: Any, **kwargs: Any) -> Any:
    return function(*args, **kwargs)


def _attributes() -> Iterator[tuple[type, str, Any]]:
    """What a placeholder lacks is added as a ``partial``, which TorchScript passes over."""
    for name in ("SparseTensor", "SparseStorage"):
        placeholder = getattr(typing, name)
        yield placeholder, "__init__", _constructor(placeholder, getattr(stand_in, name))
    for theirs, ours in (
        (typing.SparseTensor, stand_in.SparseTensor),
        (typing.torch_sparse, stand_in),
    ):
        for name in vars(ours):
            own, function = vars(theirs).get(name), getattr(ours, name)
            if name.startswith("_") or not callable(function):
                continue
            if own is None:
                yield theirs, name, staticmethod(partial(function))
            elif isinstance(own, staticmethod):
                yield theirs, name, staticmethod(_disguised(own.__func__, function))
            elif isinstance(own, classmethod):
                forward = _disguised(own.__func__, partial(_on_class, function))
                yield theirs, name, classmethod(forward)


class _Placeholders:
    """It passes over none of PyG's logic, so it has no ``owner`` to be recognised by."""

    def __init__(self) -> None:
        self._changes: list[tuple[type, str, Any, Any]] = []

    def _set(self, owner: type, name: str, new: Any) -> None:
        self._changes.append((owner, name, vars(owner).get(name), new))
        setattr(owner, name, new)

    def _with_matrix_methods(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Tensors get the methods only in a program that uses ``ToSparseTensor``."""

        @wraps(function)
        def giving(*args: Any, **kwargs: Any) -> Any:
            for name in _MATRIX_METHODS:
                if self._changes and name not in vars(Tensor):
                    self._set(Tensor, name, _MatrixMethod(name))
            return function(*args, **kwargs)

        return giving

    def _install(self) -> None:
        if not issubclass(stand_in.SparseTensor, typing.SparseTensor):
            stand_in.SparseTensor.__bases__ = (typing.SparseTensor,)
        for attribute in list(_attributes()):
            self._set(*attribute)
        own = vars(ToSparseTensor)
        for name, new in (
            ("__init__", own["__init__"]),
            ("forward", _noting_weights(own["forward"])),
        ):
            self._set(ToSparseTensor, name, self._with_matrix_methods(new))
        serialization.add_safe_globals(_PICKLED)  # as PyG does for the real ones

    def _restore(self) -> None:
        while self._changes:
            owner, name, old, new = self._changes.pop()
            if vars(owner).get(name) is new and old is None:
                delattr(owner, name)
            elif vars(owner).get(name) is new:
                setattr(owner, name, old)
        stand_in.weights.forget()
        others = [known for known in serialization.get_safe_globals() if known not in _PICKLED]
        serialization.clear_safe_globals()
        serialization.add_safe_globals(others)

    def switch(self, active: bool) -> None:
        if self._changes and not active:
            self._restore()
        elif active and not self._changes and typing.SparseTensor.__module__ == typing.__name__:
            self._install()


SEAMS = (_Placeholders(),)

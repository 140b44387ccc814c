"""``SparseTensor``. The other modules add their functions to it, by :func:`method`."""

from __future__ import annotations

from builtins import bool as _Bool  # the class has methods of the plain names
from builtins import float as _Float
from builtins import int as _Int
from collections.abc import Callable, Sequence
from functools import wraps
from multiprocessing.context import get_spawning_popen
from multiprocessing.reduction import ForkingPickler
from typing import Any, TypeVar, cast

import torch
from torch import Tensor

from adaptive_gnn import patching
from adaptive_gnn_torch.stand_ins.sparse import pickling, weights
from adaptive_gnn_torch.stand_ins.sparse.storage import SparseStorage
from adaptive_gnn_torch.stand_ins.sparse.utils import BadArgument, get_layout

_F = TypeVar("_F", bound=Callable[..., Any])
_Arrays = tuple[Tensor, Tensor, Tensor | None]
_Sizes = Sequence[int | None] | None


class _Base:
    """PyG's placeholder takes its place, which Python would not allow for ``object``."""


def _asking(name: str) -> Callable[..., Any]:
    return lambda self, *args, **kwargs: getattr(self.storage, name)(*args, **kwargs)


def _deriving(name: str) -> Callable[..., SparseTensor]:
    return lambda self, *args, **kwargs: wrap(getattr(self.storage, name)(*args, **kwargs))


def _editing(name: str) -> Callable[..., SparseTensor]:
    def edit(self: SparseTensor, *args: Any, **kwargs: Any) -> SparseTensor:
        getattr(self.storage, name)(*args, **kwargs)
        return self

    return edit


def _casting(dtype: torch.dtype) -> Callable[[SparseTensor], SparseTensor]:
    return lambda self: self.type(dtype)


class SparseTensor(_Base):
    """A sparse matrix. Its entries may repeat, may have no values, and may have a tensor each."""

    __module__ = "torch_sparse.tensor"
    __reduce_ex__ = pickling.reduced

    storage: SparseStorage = cast(Any, None)  # hides the placeholder's property

    def __init__(
        self,
        row: Tensor | None = None,
        rowptr: Tensor | None = None,
        col: Tensor | None = None,
        value: Tensor | None = None,
        sparse_sizes: _Sizes = None,
        is_sorted: _Bool = False,
        trust_data: _Bool = False,
    ) -> None:
        self.storage = SparseStorage(
            row, rowptr, col, value, sparse_sizes, is_sorted=is_sorted, trust_data=trust_data
        )

    @classmethod
    def from_storage(cls, storage: SparseStorage) -> SparseTensor:
        return wrap(storage.copy())

    @classmethod
    def from_edge_index(
        cls,
        edge_index: Tensor,
        edge_attr: Tensor | None = None,
        sparse_sizes: _Sizes = None,
        is_sorted: _Bool = False,
        trust_data: _Bool = False,
    ) -> SparseTensor:
        if len(edge_index) != 2:
            raise BadArgument(f"edge_index must have 2 rows, got {len(edge_index)}")
        row, col = edge_index[0], edge_index[1]
        return SparseTensor(row, None, col, edge_attr, sparse_sizes, is_sorted, trust_data)

    @classmethod
    def from_dense(cls, mat: Tensor, has_value: _Bool = True) -> SparseTensor:
        present = mat if mat.dim() <= 2 else mat.ne(0).flatten(2).any(2)
        row, col = present.nonzero().t().contiguous()
        return build(mat.shape, row=row, col=col, value=mat[row, col] if has_value else None)

    @classmethod
    def from_torch_sparse_coo_tensor(cls, mat: Tensor, has_value: _Bool = True) -> SparseTensor:
        mat = mat.coalesce()
        row, col = mat.indices().contiguous()
        return build(mat.shape, row=row, col=col, value=_values(mat) if has_value else None)

    @classmethod
    def from_torch_sparse_csr_tensor(cls, mat: Tensor, has_value: _Bool = True) -> SparseTensor:
        rowptr, col = mat.crow_indices().long(), mat.col_indices().long()
        value = _values(mat) if has_value else None
        return SparseTensor(None, rowptr, col, value, mat.shape[:2], True, True)

    @classmethod
    def from_scipy(cls, mat: Any, has_value: _Bool = True) -> SparseTensor:
        rows = mat.tocsr()
        rows = rows if rows.has_sorted_indices else rows.sorted_indices()
        rowptr, col = (torch.tensor(ids, dtype=torch.int64) for ids in (rows.indptr, rows.indices))
        value = torch.tensor(rows.data) if has_value else None
        return SparseTensor(None, rowptr, col, value, mat.shape, True)

    @classmethod
    def eye(
        cls,
        M: _Int,
        N: _Int | None = None,
        has_value: _Bool = True,
        dtype: Any = None,
        device: Any = None,
        fill_cache: _Bool = False,
    ) -> SparseTensor:
        sizes = (M, M if N is None else N)
        ids = torch.arange(min(sizes), device=device)
        value = torch.ones(len(ids), dtype=dtype, device=device) if has_value else None
        out = build(sizes, row=ids, col=ids.clone(), value=value)
        return out.fill_cache_() if fill_cache else out

    has_value, is_coalesced = _asking("has_value"), _asking("is_coalesced")
    sparse_sizes, sparse_size = _asking("sparse_sizes"), _asking("sparse_size")
    is_pinned, is_shared = _asking("is_pinned"), _asking("is_shared")
    copy, clone, pin_memory = _deriving("copy"), _deriving("clone"), _deriving("pin_memory")
    sparse_resize, sparse_reshape = _deriving("sparse_resize"), _deriving("sparse_reshape")
    set_value, set_value_ = _deriving("set_value"), _editing("set_value_")
    fill_cache_, clear_cache_ = _editing("fill_cache_"), _editing("clear_cache_")
    share_memory_ = _editing("share_memory_")

    def coalesce(self, reduce: str = "sum") -> SparseTensor:
        return self.from_storage(self.storage.coalesce(reduce))

    def coo(self) -> _Arrays:
        return self.storage.row(), self.storage.col(), self.storage.value()

    def csr(self) -> _Arrays:
        return self.storage.rowptr(), self.storage.col(), self.storage.value()

    def csc(self) -> _Arrays:
        own, order = self.storage, self.storage.csr2csc()
        return own.colptr(), own.row().index_select(0, order), own.values_at(order)

    def _filled(self, fill_value: _Float, dtype: Any) -> Tensor:
        return torch.full((self.nnz(),), fill_value, dtype=dtype, device=self.device())

    def fill_value(self, fill_value: _Float, dtype: Any = None) -> SparseTensor:
        return self.set_value(self._filled(fill_value, dtype), "coo")

    def fill_value_(self, fill_value: _Float, dtype: Any = None) -> SparseTensor:
        return self.set_value_(self._filled(fill_value, dtype), "coo")

    def values_or_ones(self, dtype: Any = None) -> Tensor:
        value = self.storage.value()
        return self._filled(1.0, dtype) if value is None else value

    # Sizes and shape

    def sizes(self) -> list[_Int]:
        value = self.storage.value()
        return [*self.storage.sparse_sizes(), *(() if value is None else value.shape[1:])]

    def size(self, dim: _Int) -> _Int:
        return self.sizes()[dim]

    def dim(self) -> _Int:
        return len(self.sizes())

    def nnz(self) -> _Int:
        return self.storage.col().shape[0]

    def numel(self) -> _Int:
        value = self.storage.value()
        return self.nnz() if value is None else value.numel()

    def density(self) -> _Float:
        return self.nnz() / (self.size(0) * self.size(1) or 1)

    def sparsity(self) -> _Float:
        return 1 - self.density()

    def avg_row_length(self) -> _Float:
        return self.nnz() / self.size(0)

    def avg_col_length(self) -> _Float:
        return self.nnz() / self.size(1)

    def _distances(self) -> Tensor:
        return (self.storage.row() - self.storage.col()).abs()

    def bandwidth(self) -> _Int:
        return int(self._distances().max())

    def avg_bandwidth(self) -> _Float:
        return self._distances().float().mean().item()

    def bandwidth_proportion(self, bandwidth: _Int) -> _Float:
        return int(self._distances().le(bandwidth).sum()) / self.nnz()

    def is_quadratic(self) -> _Bool:
        return self.size(0) == self.size(1)

    def is_symmetric(self) -> _Bool:
        return self.is_quadratic() and _are_equal(self.csr(), self.csc())

    def to_symmetric(self, reduce: str = "sum") -> SparseTensor:
        (row, col, value), size = self.coo(), max(self.storage.sparse_sizes())
        value = None if value is None else torch.cat([value, value])
        row, col = torch.cat([row, col]), torch.cat([col, row])
        return build((size, size), row=row, col=col, value=value).coalesce(reduce)

    def __eq__(self, other: object) -> _Bool:
        if not isinstance(other, SparseTensor) or self.sizes() != other.sizes():
            return False
        return _are_equal(self.csr(), other.csr())

    def __repr__(self) -> str:
        named = zip(("row", "col", "val"), self.coo(), strict=True)
        parts = [f"{k}={a!r}".replace("\n", "\n    ") for k, a in named if a is not None]
        parts.append(f"size={tuple(self.sizes())}, nnz={self.nnz()}, density={self.density():.2%}")
        opening = f"{type(self).__name__}("
        return opening + ",\n".join(parts).replace("\n", "\n" + " " * len(opening)) + ")"

    # Gradients

    def requires_grad(self) -> _Bool:
        value = self.storage.value()
        return value is not None and value.requires_grad

    def requires_grad_(self, requires_grad: _Bool = True, dtype: Any = None) -> SparseTensor:
        if requires_grad or self.has_value():
            self.set_value_(self.values_or_ones(dtype).requires_grad_(requires_grad), "coo")
        return self

    def detach(self) -> SparseTensor:
        value = self.storage.value()
        return self.set_value(None if value is None else value.detach(), "coo")

    def detach_(self) -> SparseTensor:
        if (value := self.storage.value()) is not None:
            value.detach_()
        return self

    # Other formats

    def to_dense(self, dtype: Any = None) -> Tensor:
        """Of entries that share a place, one is kept."""
        value = self.values_or_ones(dtype)
        return value.new_zeros(self.sizes()).index_put_(self.coo()[:2], value)

    def to_torch_sparse_coo_tensor(self, dtype: Any = None) -> Tensor:
        pairs, value = torch.stack(self.coo()[:2]), self.values_or_ones(dtype)
        return torch.sparse_coo_tensor(pairs, value, self.sizes(), check_invariants=False)

    def to_torch_sparse_csr_tensor(self, dtype: Any = None) -> Tensor:
        (rowptr, col, _), value = self.csr(), self.values_or_ones(dtype)
        return torch.sparse_csr_tensor(rowptr, col, value, self.sizes(), check_invariants=False)

    def to_torch_sparse_csc_tensor(self, dtype: Any = None) -> Tensor:
        colptr, row, value = self.csc()
        value = self._filled(1.0, dtype) if value is None else value
        return torch.sparse_csc_tensor(colptr, row, value, self.sizes(), check_invariants=False)

    def to_scipy(self, layout: str | None = None, dtype: Any = None) -> Any:
        from scipy import sparse

        if self.dim() != 2:
            raise BadArgument(f"SciPy takes a number for each entry, got the sizes {self.sizes()}")
        layout = get_layout(layout)
        *ids, value = getattr(self, layout)()
        value = self._filled(1.0, dtype) if value is None else value
        major, minor, data = (array.numpy(force=True) for array in (*ids, value))
        arrays = (data, (major, minor)) if layout == "coo" else (data, minor, major)
        return getattr(sparse, f"{layout}_matrix")(arrays, shape=self.storage.sparse_sizes())

    # Devices and types

    def _holding(self, storage: SparseStorage) -> SparseTensor:
        return self if storage is self.storage else wrap(storage)

    def device(self) -> torch.device:
        return self.storage.col().device

    def is_cuda(self) -> _Bool:
        return self.storage.col().is_cuda

    def to_device(self, device: Any, non_blocking: _Bool = False) -> SparseTensor:
        return self._holding(self.storage.to_device(device, non_blocking))

    def device_as(self, tensor: Tensor, non_blocking: _Bool = False) -> SparseTensor:
        return self.to_device(tensor.device, non_blocking)

    def cpu(self) -> SparseTensor:
        return self.to_device("cpu")

    def cuda(self, device: Any = None, non_blocking: _Bool = False) -> SparseTensor:
        return self.to_device("cuda" if device is None else device, non_blocking)

    def to(self, *args: Any, **kwargs: Any) -> SparseTensor:
        device, dtype, non_blocking, _ = torch._C._nn._parse_to(*args, **kwargs)
        out = self if dtype is None else self.type(dtype, non_blocking)
        return out if device is None else out.to_device(device, non_blocking)

    def dtype(self) -> torch.dtype:
        value = self.storage.value()
        return torch.float32 if value is None else value.dtype

    def is_floating_point(self) -> _Bool:
        return self.dtype().is_floating_point

    def type(self, dtype: torch.dtype, non_blocking: _Bool = False) -> SparseTensor:
        return self._holding(self.storage.type(dtype, non_blocking))

    def type_as(self, tensor: Tensor, non_blocking: _Bool = False) -> SparseTensor:
        return self.type(tensor.dtype, non_blocking)

    bfloat16, half = _casting(torch.bfloat16), _casting(torch.float16)
    float, double = _casting(torch.float32), _casting(torch.float64)
    bool, byte, char = _casting(torch.bool), _casting(torch.uint8), _casting(torch.int8)
    short, int, long = _casting(torch.int16), _casting(torch.int32), _casting(torch.int64)


def _values(matrix: Tensor) -> Tensor:
    """The same memory, if possible not as a view, on which ``torch.compile`` fails."""
    value = matrix.values()
    return value if value.requires_grad else value.detach()


def _are_equal(ours: _Arrays, theirs: _Arrays) -> bool:
    pairs = zip(ours, theirs, strict=True)
    return all(a is b if a is None or b is None else torch.equal(a, b) for a, b in pairs)


def wrap(storage: SparseStorage) -> SparseTensor:
    """Around a storage that nothing else holds."""
    out = object.__new__(SparseTensor)
    out.storage = storage
    return out


def build(sizes: Sequence[int], **arrays: Tensor | None) -> SparseTensor:
    """From arrays that are known to be valid."""
    return wrap(SparseStorage.of(sizes, **arrays))


def as_sparse_tensor(matrix: Any) -> SparseTensor:
    """Also takes a sparse matrix of PyTorch's, such as PyG's ``ToSparseTensor`` gives.

    That has ones where the graph has no weights, and the result then has no values.
    """
    if isinstance(matrix, SparseTensor):
        return matrix
    if not isinstance(matrix, Tensor) or matrix.layout == torch.strided or matrix.sparse_dim() != 2:
        raise TypeError(f"expected a SparseTensor or a sparse matrix, got {type(matrix).__name__}")
    if matrix.layout == torch.sparse_csr:
        out = SparseTensor.from_torch_sparse_csr_tensor(matrix)
    else:
        out = SparseTensor.from_torch_sparse_coo_tensor(matrix.to_sparse_coo())
    return out.set_value_(None) if weights.are_filled_in(matrix, out.values_or_ones()) else out


def method(*other_names: str) -> Callable[[_F], _F]:
    """Makes a function of a matrix a method too. As a function it takes PyTorch's matrices."""

    def add(function: _F) -> _F:
        @wraps(function)
        def converting(src: Any, *args: Any, **kwargs: Any) -> Any:
            return function(as_sparse_tensor(src), *args, **kwargs)

        for name in (function.__name__, *other_names):
            setattr(SparseTensor, name, function)
        return cast(_F, converting)

    return add


def _send(matrix: SparseTensor) -> tuple[Any, ...]:
    """A spawned worker cannot import ``torch_sparse`` until it is patched as this process is."""
    options = patching.options() if get_spawning_popen() else None
    return _receive, (options, matrix.storage.sparse_sizes(), matrix.storage.arrays())


def _receive(options: Any, sizes: tuple[int, int], arrays: dict[str, Tensor]) -> SparseTensor:
    if options is not None and patching.options() is None:
        patching.patch(**options)
    return build(sizes, **arrays)


ForkingPickler.register(SparseTensor, _send)

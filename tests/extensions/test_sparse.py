"""The stand-in for ``torch_sparse``, against dense matrices."""

import copy
import importlib
import io
import pickle
import sys
from collections import Counter
from itertools import product

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import adaptive_gnn as ag
from adaptive_gnn.patching import EXTENSIONS

REDUCTIONS = ("sum", "mean", "min", "max")


@pytest.fixture
def sp():
    ag.patch(strict=True)
    return importlib.import_module("torch_sparse")


def dense(rows=7, cols=6, *rest):
    """The second row and the third column are empty."""
    present = torch.rand(rows, cols) < 0.5
    present[1] = present[:, 2] = False
    return torch.randn(rows, cols, *rest).double() * present.view(rows, cols, *[1] * len(rest))


def assert_is(matrix, expected):
    """Whatever arrays it has brought along are those of its entries."""
    assert_close(matrix.to_dense(), expected)
    fresh = type(matrix).from_dense(expected).fill_cache_().storage.arrays()
    assert_close(matrix.fill_cache_().storage.arrays(), fresh)


def reduced(matrix, x, reduce):
    messages, present = matrix.unsqueeze(-1) * x.unsqueeze(-3), (matrix != 0).unsqueeze(-1)
    if reduce in ("min", "max"):
        bound = torch.inf if reduce == "min" else -torch.inf
        best = getattr(messages.where(present, bound), reduce)(-2).values
        return best.where(present.any(1), 0)
    return (messages * present).sum(-2) / (present.sum(1).clamp(min=1) if reduce == "mean" else 1)


ROWS, COLS = torch.tensor([5, 0, 1, 5, -1]), torch.tensor([4, 4, 2, 0])
MASK = torch.tensor([True, False, True, True, False, True])
DIAGONAL = torch.eye(7, 6, dtype=torch.bool)
SHIFTED = torch.arange(6) - torch.arange(7)[:, None] == -2
COLUMN, ROW = torch.arange(1.0, 8).double()[:, None], torch.arange(2.0, 8).double()[None]


@pytest.mark.parametrize("is_cached", [False, True])
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (lambda a: a.t(), None),
        (lambda a: a[2:5], None),
        (lambda a: a[-3:, 1:99], None),
        (lambda a: a[::2, ..., 1::2], lambda d: d[::2, 1::2]),
        (lambda a: a[3], lambda d: d[3:4]),
        (lambda a: a[ROWS], None),
        (lambda a: a[[]], None),
        (lambda a: a[..., COLS.numpy()], None),
        (lambda a: a[ROWS.tolist(), COLS], lambda d: d[ROWS][:, COLS]),
        (lambda a: a[:6][MASK, MASK], lambda d: d[:6][MASK][:, MASK]),
        (lambda a: a[:6].permute(torch.arange(6).flip(0)), lambda d: d[:6].flip(0, 1)),
        (lambda a: a.sparse_reshape(-1, 14), lambda d: d.view(3, 14)),
        (lambda a: a.sparse_resize((8, 8)), lambda d: torch.constant_pad_nd(d, (0, 2, 0, 1))),
        (lambda a: a[:6].to_symmetric(), lambda d: d[:6] + d[:6].t()),
        (lambda a: a.remove_diag(), lambda d: d.masked_fill(DIAGONAL, 0)),
        (lambda a: a.set_diag(), lambda d: d.masked_fill(DIAGONAL, 1)),
        (lambda a: a.fill_diag(3.0, -2), lambda d: d.masked_fill(SHIFTED, 3)),
        (lambda a: a.set_diag(k=9), lambda d: d),
        (lambda a: COLUMN * a * ROW, None),
        (lambda a: a + ROW, lambda d: (d + ROW) * (d != 0)),
        (lambda a: a + a[ROWS], lambda d: d + torch.constant_pad_nd(d[ROWS], (0, 0, 0, 2))),
        (lambda a: a[:5] * a[2:], None),
        (lambda a: a @ a.t(), None),
        (lambda a: a.mul_nnz(a.csc()[2], "csc"), lambda d: d * d),
        (lambda a: a.masked_select_nnz(a.csc()[2] > 0, "csc"), torch.relu),
        (lambda a: a.index_select_nnz((a.csc()[2] > 0).nonzero()[:, 0], "csc"), torch.relu),
        (lambda a: a.from_scipy(a.to_scipy("csc")), lambda d: d),
        (lambda a: a.from_torch_sparse_csr_tensor(a.to_torch_sparse_csr_tensor()), lambda d: d),
        (lambda a: a.from_torch_sparse_coo_tensor(a.to_torch_sparse_coo_tensor()), lambda d: d),
    ],
)
def test_structure(sp, ours, theirs, is_cached):
    matrix = sp.SparseTensor.from_dense(given := dense())
    assert_is(ours(matrix.fill_cache_() if is_cached else matrix), (theirs or ours)(given))
    assert_is(matrix, given)


@pytest.mark.parametrize("is_cached", [False, True])
def test_cat(sp, is_cached):
    parts = [dense(), torch.zeros(7, 6).double(), dense()]
    matrices = [sp.SparseTensor.from_dense(part)[:] for part in parts]
    matrices[0] = sp.SparseTensor(None, *matrices[0].csr(), (7, 6))
    for matrix in matrices * is_cached:
        matrix.fill_cache_()
    assert_is(blocks := sp.cat(matrices, (0, 1)), torch.block_diag(*parts))
    assert_is(blocks.__narrow_diag__((14, 12), (7, 6)), parts[2])
    for dim in (0, 1):
        assert_is(sp.cat(matrices, dim), torch.cat(parts, dim))


@pytest.mark.parametrize("spread", [1, 1000, 2**40])
def test_entries_that_share_a_place_keep_their_order(device, sp, spread):
    """Ids that lie close are counted. Others are sorted by one key, or two if it overflows."""
    pairs, size = torch.randint(6, (2, 80), device=device) * spread, 6 * spread
    expected = sorted(range(80), key=pairs.t().tolist().__getitem__)
    matrix = sp.SparseTensor.from_edge_index(pairs, torch.arange(80, device=device), (size, size))
    assert matrix.storage.value().tolist() == expected
    assert matrix.t().storage.value().tolist() == sorted(
        expected, key=pairs[1].tolist().__getitem__
    )
    places, counts = pairs.unique(dim=1, return_counts=True)
    found = sp.coalesce(pairs, torch.ones_like(pairs[0]), size, size)
    assert_close(found, (places, counts))


def test_a_tensor_for_each_entry(sp):
    matrix = sp.SparseTensor.from_dense(given := dense(7, 6, 3))
    assert matrix.sizes() == [7, 6, 3]
    assert_is(matrix[ROWS, :, 1:], given[ROWS, :, 1:])
    assert_is(matrix * COLUMN, given * COLUMN[..., None])
    assert_is(sp.cat([matrix, matrix], -1), given.repeat(1, 1, 2))
    assert_close(matrix.sum(0), given.sum(0))
    assert_close(matrix.get_diag(), given.diagonal().t())


@pytest.mark.parametrize("reduce", REDUCTIONS)
def test_reductions_and_repeats(sp, reduce):
    matrix, ones = sp.SparseTensor.from_dense(given := dense()), torch.ones(7, 1).double()
    assert_close(getattr(matrix, reduce)(1), reduced(given, ones[:6], reduce)[:, 0])
    assert_close(getattr(sp, reduce)(matrix, 0), reduced(given.t(), ones, reduce)[:, 0])
    index, value = torch.tensor([[1, 0, 1], [2, 1, 2]]), torch.tensor([6, 5, 2])
    index, value = sp.coalesce(index, value, 2, 3, reduce)
    assert index.tolist() == [[0, 1], [1, 2]]
    assert value.tolist() == [5, {"sum": 8, "mean": 4, "min": 2, "max": 6}[reduce]]


@pytest.mark.parametrize(("reduce", "has_value"), list(product(REDUCTIONS, [True, False])))
def test_products_and_their_gradients(device, sp, reduce, has_value):
    given = dense() if has_value else (dense() != 0).double()
    given, x = (t.to(device).requires_grad_() for t in (given, torch.randn(2, 6, 2).double()))
    leaves = (x, given)[: 1 + has_value]
    out = sp.SparseTensor.from_dense(given, has_value).matmul(x, reduce)
    assert ag.report().accelerated == 1
    expected, grad = reduced(given, x, reduce), torch.randn_like(out)
    assert_close(out, expected)
    assert_close(*(torch.autograd.grad(y, leaves, grad) for y in (out, expected)))


def test_second_derivatives_and_entries_in_any_order(sp):
    index = torch.tensor([[2, 0, 2, 2], [1, 1, 0, 1]])
    value, x = (torch.randn(*shape).double().requires_grad_() for shape in ((4,), (2, 3)))
    assert_close(sp.spmm(index, value, 3, 2, x), sp.to_torch_sparse(index, value, 3, 2) @ x)
    assert torch.autograd.gradgradcheck(lambda v, x: sp.spmm(index, v, 3, 2, x), (value, x))
    assert ag.report().accelerated


@pytest.mark.parametrize("is_transformed", [False, True])
def test_nan_never_wins_and_the_first_tie_does(backend, sp, is_transformed):
    matrix = sp.SparseTensor.from_dense(torch.tensor([[1, 1, 1], [1, 0, 0], [0, 0, 0]]), False)
    x = torch.tensor([[torch.nan], [2], [2]], device=backend, requires_grad=True)

    def largest(x):
        return matrix.to(backend).matmul(x, "max")

    out = torch.func.vjp(largest, x)[0] if is_transformed else largest(x)
    assert out.flatten().tolist() == [2, torch.finfo().min, 0]
    assert torch.autograd.grad(out.sum(), x)[0].flatten().tolist() == [0, 1, 0]
    assert is_transformed or ag.report().accelerated


def test_what_the_kernels_decline(sp):
    matrix = sp.SparseTensor.from_dense(torch.tensor([[2, 1], [0, 0]]))
    x = torch.tensor([[-(2**55)], [-3]])
    found = [matrix.matmul(x, reduce).flatten().tolist() for reduce in REDUCTIONS]
    assert found == [[-(2**56) - 3, 0], [-(2**55) - 1, 0], [-(2**56), 0], [-3, 0]]
    assert (matrix @ matrix).to_dense().tolist() == [[4, 2], [0, 0]]
    batch = torch.randn(3, 2, 4)
    assert_close(torch.vmap(matrix.matmul)(batch), matrix.to_dense().float() @ batch)


@pytest.mark.parametrize(("rows", "cols", "width"), [(0, 3, 2), (3, 0, 2), (3, 3, 2), (3, 3, 0)])
def test_products_with_no_entries(sp, rows, cols, width):
    matrix = sp.SparseTensor.from_dense(torch.zeros(rows, cols))
    for reduce in REDUCTIONS:
        assert_close(matrix.matmul(torch.ones(cols, width), reduce), torch.zeros(rows, width))


@pytest.mark.parametrize("is_compressed", [False, True])
def test_edits_are_seen(backend, sp, is_compressed):
    matrix, x = sp.SparseTensor.eye(3, device=backend), torch.eye(3, device=backend)
    rows, col, value = matrix.csr() if is_compressed else matrix.coo()
    assert_close(matrix @ x, x)
    col.data[0], value.data[2], rows.data[1] = 1, 5, 2
    expected = (
        [[0, 2, 0], [0, 0, 0], [0, 0, 5]] if is_compressed else [[0, 1, 0], [0] * 3, [0, 1, 5]]
    )
    assert (matrix @ x).tolist() == expected
    col.data[0] = 3
    with pytest.raises(IndexError, match="id 3"):
        matrix @ x


IDS = torch.tensor([0, 2])


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda S, a: S(row=IDS, col=IDS, sparse_sizes=(3, 2)), IndexError, "col holds the id 2"),
        (lambda S, a: S(row=-IDS, col=IDS), AssertionError, "row holds the id -2"),
        (lambda S, a: S(row=IDS, col=IDS.float()), ValueError, "int64"),
        (lambda S, a: S(row=IDS, col=IDS[:1]), ValueError, "row must have 1"),
        (lambda S, a: S(col=IDS), ValueError, "row or rowptr"),
        (lambda S, a: S(rowptr=torch.tensor([0, 3, 2]), col=IDS), ValueError, "rowptr must rise"),
        (lambda S, a: a.set_value(torch.ones(2), "coo"), ValueError, "each of the 3 entries"),
        (lambda S, a: a.sparse_resize((2, 3)), IndexError, "row holds the id 2"),
        (lambda S, a: a[IDS + 1], IndexError, "idx holds the id 3"),
        (lambda S, a: a[3], IndexError, "out of range"),
        (lambda S, a: a[IDS > 0], IndexError, "3 booleans"),
        (lambda S, a: a * torch.ones(2, 1), ValueError, "Size mismatch"),
        (lambda S, a: a @ torch.ones(4, 2), RuntimeError, "cannot multiply"),
        (lambda S, a: a @ a[:2], RuntimeError, "cannot multiply"),
        (lambda S, a: a.matmul(torch.ones(3, 2), "mul"), ValueError, "reduce"),
        (lambda S, a: a.sample_adj(IDS + 1, 2), IndexError, "subset holds the id 3"),
        (lambda S, a: a.random_walk(-IDS, 2), IndexError, "start holds the id -2"),
        (lambda S, a: S(None, IDS * 9, IDS, None, None, True, True).sample(1), ValueError, "rise"),
        (lambda S, a: a.partition(0), ValueError, "num_parts"),
    ],
)
def test_bad_input(sp, call, error, text):
    with pytest.raises(error, match=text):
        call(sp.SparseTensor, sp.SparseTensor.eye(3))


def test_samples_hold_the_matrix_s_entries(device, sp):
    given = dense(9, 9).to(device)
    matrix, rows = sp.SparseTensor.from_dense(given), torch.tensor([7, 1, 3], device=device)
    degrees = (given != 0).sum(1)
    for fanout, counts in ((-1, degrees), (2, degrees.clamp(max=2))):
        block, nodes = matrix.sample_adj(rows, fanout)
        assert torch.equal(nodes[:3], rows) and len(nodes.unique()) == len(nodes)
        assert block.is_coalesced() and torch.equal(block.storage.rowcount(), counts[rows])
        row, col, value = block.coo()
        assert_close(value, given[rows[row], nodes[col]])
    part, entries = matrix.saint_subgraph(rows)
    assert_close(part.to_dense(), given[rows][:, rows])
    assert_close(part.coo()[2], matrix.coo()[2][entries])
    allowed = (given != 0) | torch.diag(degrees == 0)
    walks = matrix.random_walk(rows, 5)
    assert torch.equal(walks[:, 0], rows) and allowed[walks[:, :-1], walks[:, 1:]].all()
    assert allowed[rows[:, None], matrix.sample(4, rows)].all()
    assert ag.report().accelerated


def test_every_subset_of_neighbours_is_as_likely(sp):
    block, nodes = sp.SparseTensor.from_dense(torch.ones(1, 4)).sample_adj(IDS[:1].repeat(3000), 2)
    counts = Counter(map(frozenset, nodes[block.storage.col()].view(-1, 2).tolist()))
    assert len(counts) == 6
    assert sum((count - 500) ** 2 / 500 for count in counts.values()) < 25


def test_reverse_cuthill_mckee_finds_a_path(sp):
    path = torch.randperm(30)
    matrix = sp.SparseTensor(row=path[:-1], col=path[1:], sparse_sizes=(30, 30))
    out, order = matrix.reverse_cuthill_mckee()
    assert out.bandwidth() == 1 and out == matrix.to_symmetric().permute(order)


def test_pickles_have_the_original_s_names(sp):
    matrix = sp.SparseTensor.from_dense(dense())
    matrix @ torch.ones(6, 2).double()
    names = []

    class Noting(pickle.Unpickler):
        def find_class(self, module, name):
            names.append(f"{module}.{name}")
            return super().find_class(module, name)

    assert Noting(io.BytesIO(pickle.dumps(matrix))).load() == matrix == copy.deepcopy(matrix)
    ours = [name for name in names if not name.startswith(("torch.", "collections."))]
    assert ours == ["torch_sparse.tensor.SparseTensor", "torch_sparse.storage.SparseStorage"]
    assert [*vars(matrix)] == ["storage"]
    fields = "row rowptr col value sparse_sizes rowcount colptr colcount csr2csc csc2csr"
    assert {*vars(matrix.storage)} == {f"_{field}" for field in fields.split()}


def test_the_original_s_modules_and_operators(sp):
    from torch_sparse.convert import to_scipy
    from torch_sparse.matmul import spmm_add
    from torch_sparse.mul import mul

    assert mul is sp.mul and spmm_add(sp.SparseTensor.eye(1), torch.ones(1, 1)) == 1
    assert np.array_equal(to_scipy(*sp.eye(2), 2, 2).toarray(), np.eye(2))
    assert torch.ops.torch_sparse.ind2ptr(IDS, 3).tolist() == [0, 1, 1, 2]
    ag.unpatch()
    assert not hasattr(torch.ops.torch_sparse, "ind2ptr")


REAL = f"""
from {EXTENSIONS["torch_sparse"]} import SparseTensor
def matmul(src, other, reduce="sum"):
    return "theirs"
"""


def test_a_real_package_s_large_products_are_ours(tmp_path, monkeypatch):
    (tmp_path / "torch_sparse.py").write_text(REAL)
    monkeypatch.syspath_prepend(tmp_path)
    try:
        real = importlib.import_module("torch_sparse")
        matrix, x = real.SparseTensor.eye(4096), torch.randn(4096, 64)
        with ag.patch():
            assert_close(real.matmul(matrix, x), x)
            assert ag.report().accelerated == 1
            assert real.matmul(matrix, x[:, :2]) == real.matmul(matrix, x.long()) == "theirs"
            assert not hasattr(torch.ops.torch_sparse, "ind2ptr")
        assert real.matmul(matrix, x) == "theirs"
    finally:
        del sys.modules["torch_sparse"]

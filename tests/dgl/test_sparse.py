"""``dgl.sparse`` on our library, against the same sums on dense matrices."""

import copy
import inspect

import pytest
import torch

import adaptive_gnn as ag
from adaptive_gnn.graph import records
from tests.support.patched_dgl import dgl, graph, hetero

with ag.patch():
    import dgl.sparse as sp

pytestmark = pytest.mark.skipif(
    not inspect.isfunction(torch.ops.dgl_sparse.spmm), reason="DGL's own library loads"
)
FORMS = ["coo", "int32", "transposed", "csr", "csc"]


@pytest.fixture(autouse=True)
def strict():
    ag.patch(strict=True)


def numbers(*shape, device="cpu"):
    return torch.randn(*shape, dtype=torch.float64).to(device).requires_grad_()


def matrix(form="coo", device="cpu", shape=(7, 9), batch=()):
    """Without duplicates, and with nothing in the first row and column."""
    mask = torch.rand(shape) < 0.5
    mask[0], mask[:, 0] = False, False
    values = numbers(int(mask.sum()), *batch, device=device)
    if form == "csr":
        lists = mask.float().to_sparse_csr()
        arrays = lists.crow_indices().clone(), lists.col_indices().clone()
        return sp.from_csr(*(a.to(device) for a in arrays), values, shape)
    if form == "csc":
        lists = mask.float().to_sparse_csc()
        arrays = lists.ccol_indices().clone(), lists.row_indices().clone()
        return sp.from_csc(*(a.to(device) for a in arrays), values, shape)
    pair = mask.nonzero()[torch.randperm(len(values))].T.contiguous().to(device)
    if form == "transposed":
        return sp.spmatrix(pair.flip(0), values, shape[::-1]).T
    return sp.spmatrix(pair.int() if form == "int32" else pair, values, shape)


def has_entry(a):
    return sp.val_like(a, torch.ones(a.nnz, device=a.device)).to_dense() > 0


def assert_same(actual, expected, *leaves):
    actual = actual.to_dense() if isinstance(actual, sp.SparseMatrix) else actual
    assert actual.device == expected.device
    torch.testing.assert_close(actual.cpu(), expected.cpu())
    if leaves:
        seed = torch.randn(expected.shape, dtype=expected.dtype).to(expected.device)
        found = [torch.autograd.grad((out * seed).sum(), leaves) for out in (actual, expected)]
        for a, b in zip(*found, strict=True):
            torch.testing.assert_close(a.cpu(), b.cpu())


def check_products(form, device):
    a = matrix(form, device)
    for x in (numbers(9, device=device), numbers(9, 5, device=device)):
        assert_same(a @ x, a.to_dense() @ x, a.val, x)
    left, right = numbers(7, 5, device=device), numbers(5, 9, device=device)
    assert_same(sp.sddmm(a, left, right), a.to_dense() * (left @ right), a.val, left, right)
    left, right = numbers(7, 4, 3, device=device), numbers(4, 9, 3, device=device)
    b, x = matrix(form, device, batch=(3,)), numbers(9, 4, 3, device=device)
    assert_same(sp.bspmm(b, x), torch.einsum("nmb,mkb->nkb", b.to_dense(), x), b.val, x)
    for m in (a, b):
        expected = m.to_dense().view(7, 9, -1) * torch.einsum("nkb,kmb->nmb", left, right)
        assert_same(sp.bsddmm(m, left, right), expected, m.val, left, right)


@pytest.mark.parametrize("form", FORMS)
def test_products_with_dense_tensors(place, form):
    check_products(form, place)
    assert ag.report().accelerated >= 15


@pytest.mark.parametrize("dim", [0, 1])
@pytest.mark.parametrize("batch", [(), (3,)])
def test_reductions_and_softmax(place, dim, batch):
    a = matrix("coo", place, batch=batch)
    mask = has_entry(a).view(7, 9, *[1] * len(batch))
    count = mask.sum(dim)
    for name, filler, reduce in (
        ("sum", 0, torch.sum),
        ("smean", 0, lambda x, dim: x.sum(dim) / count.clamp(min=1)),
        ("smax", -99, torch.amax),
        ("smin", 99, torch.amin),
        ("sprod", 1, torch.prod),
    ):
        expected = reduce(a.to_dense().masked_fill(~mask, filler), dim) * (count > 0)
        assert_same(getattr(a, name)(dim), expected, a.val)
    assert_same(a.reduce(rtype="smax"), a.val.amax(0), a.val)
    expected = a.to_dense().masked_fill(~mask, -1e9).softmax(dim) * mask
    assert_same(a.softmax(dim), expected, a.val)
    assert ag.report().accelerated >= 12


def test_ties_share_the_gradient_and_integers_stay_exact():
    pair, values = torch.tensor([[0, 0, 2], [0, 1, 1]]), torch.full((3,), 2.0, requires_grad=True)
    sp.spmatrix(pair, values).smax(1).sum().backward()
    assert values.grad.tolist() == [0.5, 0.5, 1]
    a = sp.spmatrix(pair, torch.tensor([2**60, 1, 3]))
    assert a.sum(1).tolist() == (a @ torch.ones(2).long()).tolist() == [2**60 + 1, 0, 3]


def test_second_derivatives():
    a = matrix(shape=(4, 4))

    def attend(values, x):
        return sp.sddmm(sp.val_like(a, values), x, x.T).softmax() @ x

    assert torch.autograd.gradgradcheck(attend, (a.val, numbers(4, 2)), fast_mode=True)


@pytest.mark.parametrize("form", FORMS)
def test_without_kernels_the_results_are_the_same(form, monkeypatch):
    monkeypatch.setattr("adaptive_gnn.device.availability.obstacle", lambda device: "no CuPy")
    ag.patch()
    check_products(form, "cpu")
    a, rows = matrix(form), torch.tensor([4, 0, 4])
    assert_same(a.softmax().sum(1), has_entry(a).any(1).double())
    assert_same(a.index_select(1, rows), a.to_dense()[:, rows], a.val)
    assert_same(a.coalesce(), a.to_dense(), a.val)
    with pytest.raises(IndexError, match="the id 5"):
        sp.from_csr(torch.tensor([0, 1]), torch.tensor([5]), shape=(1, 2))
    (row,) = ag.report().to_dict()["fallback_reasons"]
    assert (ag.report().accelerated, row["where"], row["reason"]) == (0, "dgl.sparse", "no CuPy")


def test_transforms_the_compiler_and_unpatch():
    ag.patch()
    a, x = matrix(), numbers(2, 9, 5)
    expected = a.to_dense().detach() @ x.detach()
    assert_same(torch.func.vmap(a.__matmul__)(x), expected)
    ag.unpatch()
    ag.reset_report()
    assert_same(torch.compile(lambda x: copy.copy(a).T.T @ x, backend="eager")(x[0]), expected[0])
    assert ag.report().accelerated == 1


def test_autocast_promotes_and_half_precision_does_not_stall():
    a = sp.from_coo(torch.zeros(600).long(), torch.arange(600))
    x = torch.ones(600, 2, dtype=torch.bfloat16)
    with torch.autocast("cpu"):
        assert (a @ x).tolist() == [[600, 600]]
    twice = sp.from_coo(a.row, a.row, x[:, 0])
    assert twice.sum(1).item() == twice.coalesce().val.item() == 600


@pytest.mark.parametrize("form", ["coo", "csc"])
def test_two_matrices(place, form):
    a, b = matrix(form, place), matrix("csr", place)
    assert_same(a + b, a.to_dense() + b.to_dense(), a.val, b.val)
    assert_same(a - a * 3, -2 * a.to_dense(), a.val)
    assert_same(a * b, a.to_dense() * b.to_dense(), a.val, b.val)
    assert (a * b).nnz == (has_entry(a) & has_entry(b)).sum()
    assert_same((a / (a**2).coalesce()).val, 1 / a.val, a.val)
    assert_same(a @ b.T, a.to_dense() @ b.to_dense().T, a.val, b.val)
    column = numbers(7, 1, device=place)
    assert_same(sp.sp_mul_v(a, column), a.to_dense() * column, a.val, column)


@pytest.mark.parametrize("size", [4, 7, 11])
def test_diagonals_of_any_shape(place, size):
    a, x = matrix("coo", place, (7, 7)), numbers(7, 3, device=place)
    d = sp.diag(numbers(min(size, 7), device=place), (size, 7))
    assert_same(d @ x, d.to_dense() @ x, d.val, x)
    assert_same(d @ a, d.to_dense() @ a.to_dense(), d.val, a.val)
    assert_same(a @ d.T, a.to_dense() @ d.to_dense().T, d.val, a.val)
    assert_same(d @ d.T, d.to_dense() @ d.to_dense().T, d.val)
    assert_same(d.sum(1), d.to_dense().sum(1), d.val)
    assert (d @ d.T).is_diag() and (d + d).is_diag() and not (d @ a).is_diag()


def test_no_entries(place):
    none = torch.zeros(2, 0, dtype=torch.int64, device=place)
    a, x = sp.spmatrix(none, shape=(3, 3)), torch.ones(3, 2, device=place)
    assert not (a @ x).any() and not a.sprod(0).any() and a.csr()[0].tolist() == [0] * 4
    results = a + a, a * a, a / a, a @ a, a.softmax(), sp.sddmm(a, x, x.T), a.compact(0)[0]
    results += a.sample(0, 2, bias=True), a.range_select(1, slice(1, None))
    assert [m.nnz for m in results] == [0] * 9


def test_places_that_64_bits_cannot_number():
    ids = torch.tensor([2**40, 0, 2**40, 2**24])
    a = sp.from_coo(ids, ids.roll(2), shape=(2**41, 2**41)).coalesce()
    assert (a.row.tolist(), a.val.tolist()) == ([0, 2**24, 2**40], [1, 1, 2])


@pytest.mark.parametrize("form", FORMS)
def test_conversions(form, device):
    a = matrix(form, device)
    for convert in (sp.to_torch_sparse_coo, sp.to_torch_sparse_csr, sp.to_torch_sparse_csc):
        assert_same(convert(a).to_dense(), a.to_dense())
        assert_same(sp.from_torch_sparse(convert(a)), a.to_dense())
    assert {ids.dtype for ids in (*a.coo(), *a.csr()[:2], *a.csc()[:2])} == {a.indices().dtype}


@pytest.mark.parametrize("form", ["int32", "csr"])
@pytest.mark.parametrize("dim", [0, 1])
def test_selecting_and_compacting(place, form, dim):
    a, ids = matrix(form, place), torch.tensor([5, 0, 2, 5], device=place)
    assert_same(a.index_select(dim, ids), a.to_dense().index_select(dim, ids), a.val)
    assert_same(a.range_select(dim, slice(2, 6)), a.to_dense().narrow(dim, 2, 4), a.val)
    present = has_entry(a).any(1 - dim).nonzero().view(-1).tolist()
    for leading in ([], [5, 0]):
        b, old = a.compact(dim, leading or None)
        assert old.tolist() == leading + [i for i in present if i not in leading]
        assert_same(b, a.to_dense().index_select(dim, old), a.val)


@pytest.mark.parametrize("dim", [0, 1])
def test_sampling(place, dim):
    a = matrix("coo", place)
    a = sp.val_like(a, a.val.detach().relu())
    for bias, allowed in ((False, has_entry(a)), (True, a.to_dense() > 0)):
        taken = a.sample(dim, 2, bias=bias)
        assert taken.shape == a.shape and not taken.has_duplicate()
        assert_same(taken, a.to_dense() * (has_entry(taken) & allowed))
        assert torch.equal(has_entry(taken).sum(1 - dim), allowed.sum(1 - dim).clamp(max=2))
    star = sp.from_coo(*torch.tensor([[1, 1, 0], [0, 1, 1]], device=place))
    star = sp.val_like(star, torch.tensor([1.0, 3, 9], device=place))
    draws = []
    for _ in range(2):
        dgl.seed(1)
        ids = torch.tensor([1], device=place)
        draws.append((star.T if dim else star).sample(dim, 4000, ids, True, True).val)
    assert torch.equal(*draws) and 2850 < (draws[0] == 3).sum() < 3150


@pytest.mark.parametrize("form", ["coo", "csr"])
def test_an_edit_of_the_ids_is_seen(place, form):
    a, x = matrix(form, place), numbers(9, 5, device=place)
    cols = a.col if form == "coo" else a.csr()[1]
    for _ in range(2):
        expected = torch.zeros(7, 9, dtype=a.dtype, device=place)
        expected = expected.index_put((a.row, cols), a.val.detach(), accumulate=True)
        assert_same(a @ x, expected @ x)
        assert_same(a.T.sum(1), expected.sum(0))
        assert_same(a.coalesce(), expected)
        assert a.csc()[0].diff().tolist() == cols.bincount(minlength=9).tolist()
        for handed_out in (*a.csc(), a.coalesce().indices()):
            handed_out.zero_()
        cols.data.floor_divide_(3)
    cols.data[0] = 9
    with pytest.raises(IndexError, match="the id 9"):
        a @ x


@pytest.mark.parametrize("form", ["coo", "csr"])
def test_taking_rows_follows_any_edit_of_the_ids(place, form):
    a, ids = matrix(form, place), torch.tensor([5, 0, 2], device=place)
    cols = a.col if form == "coo" else a.csr()[1]
    for edit in (lambda: None, lambda: cols.neg_().add_(8), lambda: cols.data.neg_().add_(8)):
        edit()
        expected = a.to_dense()[ids]
        assert_same(a.index_select(0, ids), expected)
        assert_same(sp.val_like(a, a.val).sample(0, -1, ids), expected)


def test_a_bias_may_be_a_column():
    a = sp.spmatrix(torch.tensor([[0, 0], [0, 1]]), torch.tensor([[0.0], [2]]))
    assert a.sample(0, 2, bias=True).val.tolist() == [[2]]


def test_structure_is_found_once(place, monkeypatch):
    g, x = graph().to(place), numbers(graph().num_nodes(), 5, device=place)
    kept, surveys = g.adj(), []
    monkeypatch.setattr(records, "survey", lambda *args: surveys.append(args))
    again = sp.from_coo(*kept.coo(), shape=kept.shape).double()
    assert_same(again.T @ x, dgl.ops.copy_u_sum(g, x))
    del kept, again
    assert_same(g.adj().double().T @ x, dgl.ops.copy_u_sum(g, x))
    assert not surveys


def test_adjacency_and_incidence(place):
    g = hetero().to(place)
    weights = g.edges["ba"].data["w"] = numbers(11, device=place)
    a = g.adj("ba", "w")
    assert a.shape == (9, 7) and a.val is weights
    assert torch.equal(a.indices(), torch.stack(g.edges(etype="ba")))
    assert g["ba"].adj(eweight_name="w").val is weights
    assert torch.equal(g.adjacency_matrix("ab").sum(0).long(), g.in_degrees(etype="ab"))
    assert g.inc("in", etype="ab").to_dense().sum(1).tolist() == g.in_degrees(etype="ab").tolist()


class Gcn(torch.nn.Linear):
    def forward(self, a, x):
        a = a + sp.identity(a.shape, device=a.device)
        scale = sp.diag(a.sum(1)) ** -0.5
        return scale @ a @ scale @ super().forward(x)


class Gat(torch.nn.Linear):
    def __init__(self, inputs, outputs, heads=2):
        super().__init__(inputs, outputs * heads)
        self.ends = torch.nn.Parameter(torch.randn(2, 1, outputs, heads) / 10)

    def forward(self, a, x):
        a = a + sp.identity(a.shape, device=a.device)
        z = super().forward(x).view(len(x), *self.ends.shape[2:])
        of_rows, of_cols = (self.ends * z).sum(2)
        scores = torch.nn.functional.leaky_relu(of_rows[a.row] + of_cols[a.col])
        return sp.bspmm(sp.val_like(a, scores).softmax(), z).mean(2)


@pytest.mark.parametrize("is_strict", [False, True])
@pytest.mark.parametrize("kind", [Gcn, Gat])
def test_models_train(place, kind, is_strict):
    """A node's own features are too noisy to tell its class, and its neighbours share it."""
    ag.patch(strict=is_strict)
    labels = torch.arange(200) % 4
    pair = ((torch.rand(200, 200) < 0.2) & (labels[:, None] == labels)).nonzero().T
    a = dgl.graph(tuple(pair), num_nodes=200).to(place).adj()
    x, labels = (torch.eye(4)[labels] + torch.randn(200, 4)).to(place), labels.to(place)
    model = kind(4, 4).to(place)
    optimiser = torch.optim.Adam(model.parameters(), 0.1)
    for _ in range(30):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(out := model(a, x), labels).backward()
        optimiser.step()
    assert (out.argmax(1) == labels).float().mean() > 0.85 and ag.report().accelerated >= 60


def test_lazy_values_from_plain_code():
    from adaptive_gnn.planning.policy import every_size

    a, x = matrix(), numbers(9, 3)
    with every_size():
        for _ in range(3):
            scores = torch.nn.functional.leaky_relu(x[a.row] + x[a.col])
            totals = sp.val_like(a, scores).sum(0)
    expected = torch.nn.functional.leaky_relu(x[:7, None] + x) * has_entry(a)[..., None]
    assert_same(totals, expected.sum(0), x)


def test_bad_input_raises(place):
    def ids(*values):
        return torch.tensor(values, device=place)

    a, batched = matrix("coo", place), matrix("coo", place, batch=(2,))
    twice, x = sp.from_coo(ids(0, 0), ids(0, 0)), numbers(9, 2, device=place)
    for call, message in (
        (lambda: sp.from_coo(ids(0, 3), ids(0, 1), shape=(3, 3)), "rows holds the id 3"),
        (lambda: sp.from_coo(ids(0, 1), ids(0, -1)), "columns holds the id -1"),
        (lambda: sp.from_coo(ids(0.0), ids(0.0), shape=(1, 1)), "int32 or int64"),
        (lambda: sp.from_csr(ids(0, 2, 1), ids(0)), "must not decrease"),
        (lambda: sp.from_csc(ids(0, 3), ids(0)), "from 0 to 1"),
        (lambda: sp.from_csr(ids(0, 1), ids(0), shape=(2, 2)), "must have 3 entries"),
        (lambda: sp.from_csr(ids(0, 1), ids(2), shape=(1, 2)), "indices holds the id 2"),
        (lambda: sp.val_like(a, x[:1]), "a row for each"),
        (lambda: a @ x[1:], "cannot multiply"),
        (lambda: batched @ x, "cannot multiply"),
        (lambda: a @ x.float(), "one dtype"),
        (lambda: a @ a, "cannot multiply"),
        (lambda: sp.sddmm(batched, x[:7], x.T), "cannot multiply"),
        (lambda: a + a.T, "one shape"),
        (lambda: a * batched, "one shape"),
        (lambda: twice * twice, "duplicate"),
        (lambda: twice @ twice, "duplicate"),
        (lambda: a / matrix("coo", place), "the same places"),
        (lambda: a.sum(2), "0 or 1"),
        (lambda: a.reduce(0, "max"), "rtype must be"),
        (lambda: a.index_select(0, ids(7)), "the id 7"),
        (lambda: a.range_select(0, slice(3, 8)), "within 0:7"),
        (lambda: a.sample(1, 2, ids(9)), "the id 9"),
        (lambda: (-(a**2)).sample(1, 2, bias=True), "negative"),
        (lambda: a.compact(0, ids(1, 1)), "twice"),
    ):
        with pytest.raises((RuntimeError, ValueError), match=message):
            call()


@pytest.mark.gpu
def test_a_replayed_step():
    ag.patch()
    a, x = matrix("coo", "cuda"), numbers(9, 5, device="cuda").detach()
    a = sp.val_like(a, a.val.detach())

    def forward(x):
        return a.T @ (a.softmax() @ x)

    step = ag.replay(forward)
    for scale in range(8):
        assert_same(step(x * scale), forward(x * scale))
    assert ag.report().replayed

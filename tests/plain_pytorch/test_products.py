import pytest
import torch

import adaptive_gnn as ag
from tests.support.plain_code import NODES, WIDTH, assert_same, edges, randn, reasons

LAYOUTS = {
    "uncoalesced": lambda matrix: matrix,
    "coalesced": lambda matrix: matrix.coalesce(),
    "csr": lambda matrix: matrix.coalesce().to_sparse_csr(),
    "csc": lambda matrix: matrix.coalesce().to_sparse_csc(),
}
PRODUCTS = {
    "sparse.mm": lambda a, x: torch.sparse.mm(a, x),
    "mm": lambda a, x: torch.mm(a, x),
    "@": lambda a, x: a @ x,
    "spmm": lambda a, x: torch.spmm(a, x),
    "addmm": lambda a, x: torch.addmm(x[:1].expand(a.shape[0], -1), a, x, beta=2, alpha=0.5),
}


def matrix_of(pair, values):
    return torch.sparse_coo_tensor(pair, values, (NODES + 2, NODES), check_invariants=False)


def example(layout, device, dtype=torch.float64):
    pair = edges(device)
    values = randn(pair.shape[1], device=device, dtype=dtype).detach()
    return LAYOUTS[layout](matrix_of(pair, values)), randn(NODES, WIDTH, device=device, dtype=dtype)


@pytest.mark.parametrize("product", PRODUCTS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_constant_matrix(layout, product, backend, monkeypatch):
    matrix, x = example(layout, backend)
    assert_same(lambda: PRODUCTS[product](matrix, x), x, order=2)
    assert not reasons()
    with ag.patch(strict=True):
        PRODUCTS[product](matrix, x).sum().backward()
        ag.reset_report()
        monkeypatch.setattr("adaptive_gnn.graph.records.survey", None)
        PRODUCTS[product](matrix, x).sum().backward()
        with torch.inference_mode():
            PRODUCTS[product](matrix, x)
    assert ag.report().accelerated == 3


@pytest.mark.parametrize("product", ["sparse.mm", "@"])
@pytest.mark.parametrize("layout", ["uncoalesced", "coalesced", "csr"])
def test_the_gradient_of_the_matrix(layout, product, backend):
    matrix, x = example(layout, backend)
    matrix.requires_grad_()

    def gradient():
        return torch.autograd.grad(PRODUCTS[product](matrix, x).square().sum(), matrix)[0]

    expected = gradient()
    with ag.patch(strict=True):
        torch.testing.assert_close(gradient(), expected)
    assert ag.report().accelerated > 0


@pytest.mark.parametrize("layout", ["uncoalesced", "coalesced"])
def test_the_gradient_of_the_values(layout, backend):
    pair, x = edges(backend), randn(NODES, WIDTH, device=backend)
    values = randn(pair.shape[1], device=backend)
    assert_same(lambda: torch.sparse.mm(LAYOUTS[layout](matrix_of(pair, values)), x), x, values)


def test_an_edited_matrix(backend):
    given, x = example("uncoalesced", backend)

    def run():
        matrix = given.clone()
        before = torch.sparse.mm(matrix, x.detach())
        matrix._indices().data[1] = matrix._indices()[1].flip(0)
        matrix._values().mul_(2)
        return before, torch.sparse.mm(matrix, x)

    assert_same(run, x)


@pytest.mark.parametrize("product", ["sparse.mm", "@"])
def test_autocast_gives_stocks_type(product):
    matrix, x = example("coalesced", "cpu", torch.float32)
    with torch.autocast("cpu"):
        assert_same(lambda: PRODUCTS[product](matrix, x), x, tolerance=0.1)


def test_other_products_are_left_alone(device):
    matrix, x = example("coalesced", device)
    with ag.patch(strict=True):
        torch.sparse.mm(matrix, matrix.t())
        with pytest.raises(RuntimeError):
            torch.sparse.mm(matrix, x[1:])
    assert ag.report().accelerated == 0


def test_a_small_product_is_reported_once():
    matrix, x = example("coalesced", "cpu")
    with ag.patch():
        torch.sparse.mm(matrix, x).sum().backward()
    (row,) = ag.report().to_dict()["fallback_reasons"]
    assert (row["reason"], row["calls"]) == ("small input", 1)
    assert "test_products.py:" in row["where"]

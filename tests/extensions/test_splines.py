"""B-spline convolutions, in PyG and through ``torch_spline_conv``."""

import numpy as np
import pytest
import torch
from scipy.interpolate import BSpline
from torch_geometric import EdgeIndex, typing
from torch_geometric.nn import SplineConv

import adaptive_gnn as ag
from adaptive_gnn_pyg import splines
from tests.support import oracle
from tests.support.plain_code import NODES, edges, randn

pytestmark = pytest.mark.filterwarnings("ignore:We do not recommend")


@pytest.fixture(autouse=True)
def stand_in():
    ag.patch(strict=True)
    import torch_spline_conv

    yield torch_spline_conv
    splines.SEAMS[0].is_needed = False
    splines.SEAMS[0].switch(False)


def dense_basis(pseudo, sizes, is_open, degree):
    """``[edges, matrices]``, from SciPy's splines."""
    dense = np.ones((len(pseudo), 1))
    for column, size, is_cut in zip(pseudo.detach().cpu().numpy().T, sizes, is_open, strict=True):
        cells = size - degree * is_cut
        knots = np.arange(-degree, cells + degree + 1.0)
        design = BSpline.design_matrix(column * cells, knots, degree).toarray()
        wrapped = design @ np.eye(size)[np.arange(design.shape[1]) % size]
        dense = (wrapped[:, :, None] * dense[:, None]).reshape(len(pseudo), -1)
    return torch.from_numpy(dense)


@pytest.mark.parametrize("degree", [1, 2, 3])
def test_the_layer_mixes_its_matrices_by_b_splines(backend, degree):
    sizes, is_open, edge_index = [5, 4], [True, False], edges(backend)
    src, dst = edge_index.cpu()
    layer = SplineConv(3, 4, 2, sizes, is_open, degree, "add", False, False).double().to(backend)
    x, pseudo = randn(NODES, 3, device=backend), torch.rand(len(src), 2, dtype=torch.float64)
    pseudo[:2] = torch.tensor([[0.0, 1], [1, 0]])
    out = layer(x, edge_index, pseudo.to(backend)).cpu()
    assert ag.report().accelerated and not ag.report().to_dict()["fallback_reasons"]
    ag.unpatch()
    shares = dense_basis(pseudo, sizes, is_open, degree)
    messages = torch.einsum("ek,ei,kio->eo", shares, x.cpu()[src], layer.weight.cpu())
    expected = torch.zeros_like(out).index_add(0, dst, messages)
    oracle.assert_close(out, expected)
    grads = [torch.autograd.grad(t.square().sum(), (x, layer.weight)) for t in (out, expected)]
    for ours, theirs in zip(*grads, strict=True):
        oracle.assert_close(ours, theirs)
    oracle.assert_close(layer(x, edge_index, pseudo.to(backend)).cpu(), expected)


def test_the_function_has_two_derivatives_in_every_input(stand_in):
    edge_index, sizes = torch.tensor([[0, 0, 2], [1, 2, 1]]), torch.tensor([3])

    def convolve(x, pseudo, weight, root):
        options = (sizes, torch.ones(1, dtype=torch.uint8), 2, True, root)
        return stand_in.spline_conv(x, edge_index, pseudo, weight, *options)

    pseudo = torch.tensor([0.2, 0.5, 0.7], dtype=torch.float64, requires_grad=True)
    inputs = randn(3, 2), pseudo, randn(3, 2, 2), randn(2, 2)
    assert torch.autograd.gradcheck(convolve, inputs, fast_mode=True)
    assert torch.autograd.gradgradcheck(convolve, inputs, fast_mode=True)


def test_no_edges_and_bad_input():
    layer, x = SplineConv(2, 2, 1, 4, root_weight=False), torch.ones(2, 2)
    assert layer(x, torch.ones(2, 0, dtype=torch.long), torch.ones(0, 1)).equal(torch.zeros(2, 2))
    with pytest.raises(IndexError, match=r"pseudo-coordinates in \[0, 1\]"):
        layer(x, torch.tensor([[0], [1]]), torch.tensor([[-0.9]]))
    with pytest.raises(ValueError, match="a column for each of the 1 kernel sizes"):
        layer(x, torch.tensor([[0], [1]]), torch.rand(1, 2))


def test_a_layer_that_has_not_run_outlasts_the_patch():
    layer, given = SplineConv(2, 2, 1, 4), (torch.tensor([[0], [1]]), torch.rand(1, 1))
    ag.unpatch()
    found = layer(torch.ones(2, 2), *given)
    with ag.patch():
        torch.testing.assert_close(found, layer(torch.ones(2, 2), *given))


def test_without_the_patch_the_layer_needs_its_extension_again():
    assert typing.WITH_SPLINE
    ag.unpatch()
    assert not typing.WITH_SPLINE
    with pytest.raises(ImportError, match="requires"):
        SplineConv(2, 2, 1, 4)


def test_the_function_takes_an_edge_index_and_keeps_its_precision_under_autocast(stand_in):
    x, weight, one = torch.ones(2, 1), torch.full((2, 1, 1), 1.001), torch.ones(1).byte()
    graph = EdgeIndex([[0], [1]]), torch.tensor([[0.5]])
    with torch.autocast("cpu"):
        out = stand_in.spline_conv(x, *graph, weight, torch.tensor([2]), one)
    torch.testing.assert_close(out, torch.tensor([[1.001], [0]]))

"""GIN and GINE on a small graph that is not prepared, against stock PyG."""

import subprocess
import sys
from itertools import product

import pytest
import torch
from torch.nn import Identity, Linear
from torch.utils.checkpoint import checkpoint
from torch_geometric import nn

import adaptive_gnn as ag
from adaptive_gnn.planning import policy
from tests.support.patched import NUM_NODES, assert_same, edge_index, randn, reasons

KINDS = [nn.GINConv, nn.GINEConv]


def calls():
    rows = ag.report().to_dict()["operators"]
    return sum(row["calls"] for row in rows if row["schedule"] == "unprepared")


class Case:
    def __init__(self, kind, device, width=5, dtype=torch.float64, **options):
        net = Linear(width, width) if "edge_dim" in options else Identity()
        self.layer = kind(net, **{"eps": 0.3, **options}).to(device, dtype)
        self.edges = edge_index(device)
        self.x = randn(NUM_NODES, width, device=device, dtype=dtype)
        shape = self.edges.shape[1], options.get("edge_dim", width)
        self.per_edge = [randn(*shape, device=device, dtype=dtype)] * (kind is nn.GINEConv)

    @property
    def leaves(self):
        return [t for t in (self.x, *self.per_edge, *self.layer.parameters()) if t.requires_grad]

    def __call__(self, x=None, **options):
        return self.layer(self.x if x is None else x, self.edges.clone(), *self.per_edge, **options)

    def check(self, run=None, *more, has_kernel=True):
        assert_same(run or self, *self.leaves, *more, strict=False, accelerated=has_kernel)
        assert bool(calls()) == has_kernel


def assert_as_stock(program):
    torch.manual_seed(0)
    expected = program()
    torch.manual_seed(0)
    with ag.patch():
        torch.testing.assert_close(program(), expected, equal_nan=True)
    assert calls()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("width", [1, 3, 16, 17, 70])
def test_widths(cuda_backend, kind, dtype, width):
    Case(kind, cuda_backend, width, dtype).check()


@pytest.mark.parametrize("aggr", ["sum", "mean", "max"])
@pytest.mark.parametrize(("x", "per_edge", "eps"), list(product([False, True], repeat=3)))
def test_each_gradient_by_itself(cuda_backend, aggr, x, per_edge, eps):
    case = Case(nn.GINEConv, cuda_backend, aggr=aggr, train_eps=eps)
    case.x.requires_grad_(x), case.per_edge[0].requires_grad_(per_edge)
    case.check(has_kernel=aggr != "max")


def test_projected_edge_features(cuda_backend):
    case = Case(nn.GINEConv, cuda_backend, edge_dim=2)
    case.check()


@pytest.mark.parametrize("kind", KINDS)
def test_two_sets_of_nodes(cuda_backend, kind):
    case, roots = Case(kind, cuda_backend), randn(NUM_NODES + 3, 5, device=cuda_backend)
    size = (NUM_NODES, NUM_NODES + 2)
    case.check(lambda: [case((case.x, roots)), case((case.x, None), size=size)], roots)


@pytest.mark.parametrize("kind", KINDS)
def test_operands_and_gradients_with_other_strides(cuda_backend, kind):
    case = Case(kind, cuda_backend)

    def turned(matrix):
        return matrix.t().contiguous().t()

    def run():
        out = case.layer(turned(case.x), *map(turned, (case.edges, *case.per_edge)))
        return out.t(), case().sum(), case().sgn(), case().relu_()

    case.check(run)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("is_squared", [False, True])
def test_second_derivatives(cuda_backend, kind, is_squared):
    case = Case(kind, cuda_backend, train_eps=True)

    def run():
        out = case().square() if is_squared else case()
        return torch.autograd.grad(out.sum(), case.leaves, create_graph=True)

    case.check(run)


def test_a_second_derivative_of_zero_is_not_missing(cuda_backend):
    def program():
        case = Case(nn.GINEConv, cuda_backend)
        (first,) = torch.autograd.grad(case().sum(), case.x, create_graph=True)
        return torch.autograd.grad(first.sum(), case.leaves)

    assert_as_stock(program)


@pytest.mark.parametrize("kind", KINDS)
def test_batched_gradients(cuda_backend, kind):
    def program():
        case = Case(kind, cuda_backend, train_eps=True)
        grads = randn(3, *case.x.shape, device=cuda_backend).detach()
        return torch.autograd.grad(case(), case.leaves, grads, is_grads_batched=True)

    assert_as_stock(program)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("eps", [0.0, -1.0])
def test_kinks_and_numbers_that_are_not_finite(cuda_backend, kind, eps):
    def program():
        case = Case(kind, cuda_backend, eps=eps)
        with torch.no_grad():
            case.x[::5, :3] = case.x.new_tensor([torch.nan, torch.inf, -torch.inf])
            for per_edge in case.per_edge:
                per_edge[:, 3] = -case.x[case.edges[0], 3]
        out = case()
        grad = torch.ones_like(out)
        grad[::4] = torch.inf
        return out, torch.autograd.grad(out, case.leaves, grad)

    assert_as_stock(program)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("train_eps", [False, True])
def test_edits_before_the_backward_pass(cuda_backend, kind, train_eps):
    def program():
        case = Case(kind, cuda_backend, train_eps=train_eps)
        out = case()
        with torch.no_grad():
            for tensor in (case.layer.eps, *case.per_edge, *[case.x] * (not train_eps)):
                tensor.mul_(-2)
        return torch.autograd.grad(out.square().sum(), case.leaves)

    assert_as_stock(program)


@pytest.mark.parametrize("kind", KINDS)
def test_edited_ids(cuda_backend, kind):
    def program():
        case = Case(kind, cuda_backend)
        before = case.layer(case.x, case.edges, *case.per_edge)
        case.edges.data.copy_(case.edges.flip(0) // 2)
        after = case.layer(case.x, case.edges, *case.per_edge)
        case.edges.add_(0)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            after.sum().backward()
        return before, after

    assert_as_stock(program)


@pytest.mark.parametrize("kind", KINDS)
def test_checkpoints_and_inference(cuda_backend, kind):
    case = Case(kind, cuda_backend)

    def run():
        with torch.inference_mode():
            inferred = case()
        return inferred.clone(), checkpoint(case, case.x, use_reentrant=False)

    case.check(run)


def test_products_under_autocast(cuda_backend):
    case = Case(nn.GINEConv, cuda_backend, dtype=torch.float32, edge_dim=2)
    sage = nn.SAGEConv(5, 5, "sum", project=True).to(cuda_backend)

    def run():
        with torch.autocast(cuda_backend, torch.bfloat16):
            return case(), sage(case.x, case.edges[:, :3].clone())

    assert_same(run, case.x, strict=False, accelerated=False, tolerance=2e-2)
    assert ag.report().fallbacks == 2 * 2 and reasons() == "small input"


def test_gine_stays_unprepared_until_a_lazy_message_repays(cuda_backend, monkeypatch):
    case = Case(nn.GINEConv, cuda_backend)
    expected = case()
    with ag.patch():
        for _ in range(20):
            case.layer(case.x, case.edges, *case.per_edge)
        assert calls() == ag.report().accelerated == 20
        monkeypatch.setattr(policy, "repays_reuse", lambda *_: True)
        torch.testing.assert_close(case.layer(case.x, case.edges, *case.per_edge), expected)
    assert calls() == 20 < ag.report().accelerated


def test_gine_leaves_other_edge_features_to_its_own_code(cuda_backend):
    case = Case(nn.GINEConv, cuda_backend, edge_dim=5)
    case.layer.lin.register_forward_hook(lambda *args: 2 * args[2])
    case.check(has_kernel=False)
    case = Case(nn.GINEConv, cuda_backend)
    case.per_edge = [randn(1, 5, device=cuda_backend)]
    case.check(has_kernel=False)
    case.per_edge = [randn(case.edges.shape[1], 1, device=cuda_backend)]
    with ag.patch(), pytest.raises(ValueError, match="dimensionalities"):
        case()


UNSEEN_EDIT = """
import torch, adaptive_gnn as ag
from torch_geometric import nn
layer, x = nn.GINConv(torch.nn.Identity()).cuda(), torch.ones(4, 2, device="cuda")
edges = torch.zeros(2, 3, dtype=torch.long, device="cuda")
ag.patch()
layer(x, edges)
edges.data[1, 1] = 4
layer(x, edges).sum().item()
"""


@pytest.mark.gpu
def test_a_bad_id_that_was_written_unseen_trips_an_assertion():
    done = subprocess.run([sys.executable, "-c", UNSEEN_EDIT], capture_output=True, text=True)
    assert done.returncode and "edge_index holds an id that is out of bounds" in done.stderr

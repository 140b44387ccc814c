"""Whatever a user's ``message`` does with the lazy tensor, the result is stock's."""

import copy
import pickle

import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint
from torch_geometric.nn import GINEConv, MessagePassing, SAGEConv
from torch_geometric.utils import add_self_loops

import adaptive_gnn as ag
from tests.support.escapes import Cube
from tests.support.layers import Custom
from tests.support.patched import NUM_NODES, assert_same, edge_index, randn, reasons


def compare(function, device, aggr="sum", **options):
    edges = edge_index(device)
    x, w = randn(NUM_NODES, 6, device=device), randn(edges.shape[1], 1, device=device)
    layer = Custom(function, aggr, node_dim=0)
    assert_same(lambda: layer(x * 1, edges, w * 1), x, w, **options)


FUSED = {
    "copy": lambda xi, xj, w: xj,
    "own row": lambda xi, xj, w: xi,
    "difference": lambda xi, xj, w: w * (xj - xi),
    "numbers": lambda xi, xj, w: 1 - 2 * xj / 3 + (0.5 - xi) * -w,
    "reciprocal": lambda xi, xj, w: 2 / (xj * xj + 1) + w / (xi * xi + 1),
    "activations": lambda xi, xj, w: F.relu(xj + w) * torch.sigmoid(xi) - F.leaky_relu(xj, 0.3),
    "shared vector": lambda xi, xj, w: xj * w[:6, 0] + w[0, 0],
    "mask": lambda xi, xj, w: xj * (w > 0),
    "heads": lambda xi, xj, w: (xj.view(-1, 2, 3) * w.repeat(1, 2).unsqueeze(-1)).view(-1, 6) * w,
    "outer": lambda xi, xj, w: xj.unsqueeze(1) * xi.unsqueeze(2),
    "dot": lambda xi, xj, w: (xi * xj).sum(-1, keepdim=True) * xj.clone(),
    "metadata": lambda xi, xj, w: xj.to(w.dtype) * xj.new_ones(len(xj), xj.size(-1)) / xj.dim(),
    "cat": lambda xi, xj, w: torch.cat([xi, xj - xi], dim=1),
    "dropout": lambda xi, xj, w: F.dropout(xj, 0.5),
    "no dropout": lambda xi, xj, w: F.dropout(xj, 0.5, training=False),
    "wider weights": lambda xi, xj, w: xj * w.float(),
}


@pytest.mark.parametrize("aggr", ["sum", "mean", "max"])
@pytest.mark.parametrize("name", FUSED)
def test_fused_message(device, name, aggr):
    compare(FUSED[name], device, aggr, tolerance=1e-6 if name == "wider weights" else None)


class Reverse(torch.autograd.Function):
    """Returns a lazy tensor, whose gradient must still pass through here."""

    @staticmethod
    def forward(ctx, x, how):
        return how(x)

    @staticmethod
    def backward(ctx, grad):
        return -grad, None


@torch.jit.script
def scripted(x: torch.Tensor) -> torch.Tensor:
    x.view(-1, 3).mul_(2)
    return x.sin()


def edit_through_view(xi, xj, w):
    xj.view(-1, 2, 3)[:, 0] *= w
    return xj


def edit_under_view(xi, xj, w):
    view = xj.view(-1, 2, 3)
    xj.mul_(w)
    return view


def edit_then_custom_function(xi, xj, w):
    view = xj.unsqueeze(1)
    xj[:, :2] += w
    return Cube.apply(view)


def edit_after_use(xi, xj, w):
    message = xj + w
    w.zero_()
    xj.zero_()
    return message


def edit_shape(xi, xj, w):
    xj.unsqueeze_(1)
    return xj * w.unsqueeze(2)


def read_without_grad(xi, xj, w):
    message = xj * w
    with torch.no_grad():
        scale = message.abs().max()
    return message / scale


def made_without_grad(xi, xj, w):
    with torch.no_grad():
        constant = xj * w
    return torch.cat([constant * xi, xi], 1).flip(1)


def inner_checkpoint(xi, xj, w):
    return checkpoint(lambda a, b: torch.cat([a * b, a, b], 1).sin(), xi, xj, use_reentrant=False)


def hook_on_the_node(xi, xj, w):
    message = xj.relu()
    message.grad_fn.register_prehook(lambda grads: (grads[0].clamp(min=0),))
    return message


def read_in_inference_mode(xi, xj, w):
    with torch.inference_mode():
        scale = xj.abs().max().item()
    return xj * w / scale


def closed_over_by_a_transform(xi, xj, w):
    return torch.func.vmap(lambda scale: xj * scale)(w[:2, 0]).sum(0)


def with_hook(xi, xj, w):
    xj.register_hook(lambda grad: grad * 3)
    return xj * w


BUILT = {
    "sort": lambda xi, xj, w: (xj - xi).sort(dim=1).values,
    "custom function": lambda xi, xj, w: Cube.apply(xj * w),
    "reversed as is": lambda xi, xj, w: Reverse.apply(xj, lambda x: x) * w,
    "reversed view": lambda xi, xj, w: Reverse.apply(xj, lambda x: x.view_as(x)),
    "reversed product": lambda xi, xj, w: Reverse.apply(xj, lambda x: x * 2),
    "reentrant checkpoint": lambda xi, xj, w: checkpoint(torch.mul, xj, xi, use_reentrant=True),
    "scripted": lambda xi, xj, w: scripted(xj * w) + xi,
    "detach": lambda xi, xj, w: xj.detach() * xi + xj.data,
    "numpy": lambda xi, xj, w: xi * torch.tensor(xj.detach().cpu().numpy()).to(w),
    "list": lambda xi, xj, w: xi * w.new_tensor(xj.tolist()),
    "pickle": lambda xi, xj, w: xi * pickle.loads(pickle.dumps(xj)).detach(),
    "alpha": lambda xi, xj, w: torch.add(xi, xj, alpha=2),
    "floor": lambda xi, xj, w: torch.div(xj, w, rounding_mode="floor") * xi,
    "in-place relu": lambda xi, xj, w: F.relu(xj, inplace=True) + xj,
    "edges reshaped": lambda xi, xj, w: (xj.view(-1) * 2).view_as(xi),
    "sum over edges": lambda xi, xj, w: xi * xj.sum(0),
    "sum of all": lambda xi, xj, w: xi * xj.sum(),
    "folded": lambda xi, xj, w: (xj.view(-1, 2, 3) * w.repeat(1, 2)[..., None]).flatten(1) * xi,
    "long chain": lambda xi, xj, w: sum(xj * (w + i) for i in range(13)),
    **{
        function.__name__: function
        for function in (
            edit_through_view,
            edit_under_view,
            edit_then_custom_function,
            edit_after_use,
            edit_shape,
            read_without_grad,
            made_without_grad,
            with_hook,
            inner_checkpoint,
            hook_on_the_node,
            read_in_inference_mode,
            closed_over_by_a_transform,
        )
    },
}


@pytest.mark.parametrize("name", sorted(set(BUILT) - {"reentrant checkpoint"}))
def test_message_that_is_read(device, no_bypass, name):
    compare(BUILT[name], device, strict=False)
    assert "messages are built for" in reasons()


def test_reentrant_checkpoint(device, no_bypass):
    edges, x = edge_index(device), randn(NUM_NODES, 6, device=device)
    layer = Custom(BUILT["reentrant checkpoint"])
    layer(x, edges, None).square().sum().backward()
    expected, x.grad = x.grad, None
    with ag.patch():
        layer(x, edges, None).square().sum().backward()
    torch.testing.assert_close(x.grad, expected)
    assert ag.report().accelerated > 0


def test_strict_mode_names_the_layer_and_the_function():
    with ag.patch(strict=True), pytest.raises(ag.Unsupported, match=r"Custom: .* for sort"):
        Custom(BUILT["sort"])(randn(NUM_NODES, 6), edge_index(), None)


@pytest.mark.parametrize("shape", [(3, NUM_NODES, 4), (2, 3, NUM_NODES, 4)], ids=str)
@pytest.mark.parametrize("aggr", ["mean", "min"])
def test_batch_dimensions(device, shape, aggr):
    edges, x = edge_index(device), randn(*shape, device=device)
    w = randn(edges.shape[1], 1, device=device)
    layer = Custom(lambda xi, xj, w: w * xj - xi, aggr, flow="target_to_source")
    assert_same(lambda: layer(x, edges, w), x, w)


def test_a_message_that_escapes_keeps_its_value(device, no_bypass):
    class Escaping(MessagePassing):
        def forward(self, x, edge_index):
            scores = self.edge_updater(edge_index, x=x)
            out = self.propagate(edge_index, x=x)
            x.zero_()
            return scores, out, self.kept

        def edge_update(self, x_i, x_j):
            return x_i - x_j

        def message(self, x_j):
            self.kept = x_j
            return x_j

    layer, edges, x = Escaping(), edge_index(device), randn(NUM_NODES, 4, device=device)
    assert_same(lambda: layer(x * 1, edges), x, strict=False)
    with ag.patch(), torch.no_grad():
        layer(x.clone(), edges)
    assert torch.equal(copy.deepcopy(layer).kept, x[edges[0]])


def test_forces_from_coordinate_differences(device):
    kept = []

    def energy(xi, xj, w):
        kept.append(xj - xi)
        return kept[-1] * kept[-1]

    layer, edges, x = Custom(energy), edge_index(device), randn(NUM_NODES, 3, device=device)
    assert_same(lambda: torch.autograd.grad(layer(x, edges, None).sum(), kept[-1]))


def test_a_scalar_tensor_is_not_rounded_to_half_precision():
    layer, edges = Custom(lambda xi, xj, w: xj / torch.tensor(1e5)), edge_index()
    x = (1000 * torch.randn(NUM_NODES, 8)).half()
    assert_same(lambda: layer(x, edges, None), tolerance=0.01)


def test_features_from_inference_mode_in_training(device):
    with torch.inference_mode():
        x = torch.randn(NUM_NODES, 4, dtype=torch.float64).to(device)
    edges = edge_index(device)
    attr = randn(edges.shape[1], 4, device=device)
    layer = GINEConv(torch.nn.Identity()).to(device)
    assert_same(lambda: layer(x, edges, attr), attr)


def test_messages_kept_by_a_hook_on_a_submodule_are_real(no_bypass):
    layer, kept = SAGEConv(4, 4).double(), []
    layer.aggr_module.register_forward_pre_hook(lambda _, args: kept.append(args[0]))
    with ag.patch():
        layer(randn(NUM_NODES, 4), edge_index())
    assert type(kept[0]) is torch.Tensor
    assert "hook" in reasons()


@pytest.mark.parametrize("aggr", ["sum", "max"])
def test_an_in_place_residual_after_the_layer(device, aggr):
    edges, x = edge_index(device), randn(NUM_NODES, 4, device=device)
    attr = randn(edges.shape[1], 4, device=device)
    layer = GINEConv(torch.nn.Identity(), aggr=aggr).to(device)

    def run():
        h = x * 1
        h += layer(h, edges, attr)
        return h

    assert_same(run, x, attr)


def test_a_message_given_to_a_compiled_function(no_bypass):
    compiled = torch.compile(lambda a, b: (a * b).sin(), backend="aot_eager")
    compare(lambda xi, xj, w: compiled(xj, w), "cpu", strict=False)


@pytest.mark.parametrize("aggr", ["mul", "median", "softmax", "powermean", "std"])
def test_other_aggregations(device, no_bypass, aggr):
    edges, x = edge_index(device), randn(NUM_NODES, 4, device=device)
    edges = add_self_loops(edges, num_nodes=NUM_NODES)[0]
    layer = SAGEConv(4, 4, aggr=aggr).to(device).double()
    assert_same(lambda: layer(x, edges), x, layer, strict=False, tolerance=1e-9)

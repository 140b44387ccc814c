"""The rest of PyTorch and PyG keeps working under the patch."""

import copy
import gc
import pickle

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.checkpoint import checkpoint
from torch_geometric import EdgeIndex, nn
from torch_geometric.explain import Explainer, GNNExplainer

import adaptive_gnn as ag
from tests.support.patched import NUM_NODES, assert_same, edge_index, randn, reasons

KINDS = [nn.GCNConv, nn.GATConv, nn.SAGEConv]


def setting(kind, device="cpu", dtype=torch.float64):
    x = randn(NUM_NODES, 5, device=device, dtype=dtype)
    return kind(5, 4).to(device, dtype), x, edge_index(device)


@pytest.mark.parametrize("kind", KINDS)
def test_copies_carry_nothing_of_ours(kind):
    layer, x, edges = setting(kind)
    with ag.patch(strict=True):
        expected = layer(x, edges)
        pickled, copied = pickle.dumps(layer), copy.deepcopy(layer)
    assert ag.report().accelerated > 0
    assert b"adaptive_gnn" not in pickled
    for restored in (pickle.loads(pickled), copied):
        torch.testing.assert_close(restored(x, edges), expected)


class Scriptable(torch.nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, x: torch.Tensor, edges: torch.Tensor) -> torch.Tensor:
        return self.layer(x, edges)


@pytest.mark.parametrize("kind", [nn.GCNConv, nn.SAGEConv, nn.TransformerConv, nn.GraphConv])
def test_torchscript(kind):
    with ag.patch(strict=True):
        layer, x, edges = setting(kind)
        expected = layer(x, edges)
        scripted = torch.jit.script(Scriptable(layer))
        torch.testing.assert_close(scripted(x, edges), expected)
    assert ag.report().accelerated > 0


def test_a_trace_does_not_freeze_the_graph(no_bypass):
    layer, x, edges = setting(nn.GCNConv)
    with ag.patch():
        traced = torch.jit.trace(layer, (x, edges), check_trace=False)
        assert ag.report().accelerated == 0
        layer(x, edges)
    assert ag.report().accelerated > 0
    other = edge_index()
    torch.testing.assert_close(traced(x, other), layer(x, other))


def test_compile_with_graph_breaks(no_bypass):
    layer, x, edges = setting(nn.GATConv)
    expected = layer(x, edges)
    with ag.patch():
        torch.compiler.reset()
        torch.testing.assert_close(torch.compile(layer, backend="aot_eager")(x, edges), expected)
        torch.testing.assert_close(layer(x, edges), expected)
    assert ag.report().accelerated > 0


def test_hooks_see_and_change_real_messages(device):
    layer, x, edges = setting(nn.GATConv, device)
    seen = []
    layer.register_message_forward_hook(lambda _, args, out: seen.append(out) or out.tanh())
    layer.register_propagate_forward_hook(lambda _, args, out: out + 1)
    assert_same(lambda: (layer(x, edges), seen[-1]), layer, x)
    assert {type(message) for message in seen} == {torch.Tensor}


def test_a_hook_on_the_aggregation_module(no_bypass):
    layer, x, edges = setting(nn.SAGEConv)
    layer.aggr_module.register_forward_hook(lambda _, args, out: out * args[0].max())
    assert_same(lambda: layer(x, edges), layer, x, strict=False)


@pytest.mark.parametrize("kind", [nn.GCN, nn.GAT, nn.GraphSAGE])
def test_explainer(kind):
    model, x, edges = kind(5, 8, 2, 3), torch.randn(NUM_NODES, 5), edge_index()
    config = {"mode": "multiclass_classification", "task_level": "node", "return_type": "raw"}
    explainer = Explainer(model, GNNExplainer(epochs=4), "model", config, "attributes", "object")

    def run():
        explanation = explainer(x, edges, index=3)
        return explanation.edge_mask, explanation.node_mask

    assert_same(run, tolerance=1e-4)


def test_to_hetero(device):
    kinds = [("a", "to", "b"), ("b", "to", "a")]
    xs = {"a": randn(NUM_NODES, 5, device=device), "b": randn(NUM_NODES + 3, 5, device=device)}
    edges = {kind: edge_index(device) for kind in kinds}
    with ag.patch(strict=True):
        model = nn.to_hetero(nn.GraphSAGE(5, 8, 2), (["a", "b"], kinds)).to(device).double()
    assert_same(lambda: model(xs, edges), model, *xs.values())


@pytest.mark.parametrize("kind", KINDS)
def test_checkpointing_a_layer(device, kind):
    layer, x, edges = setting(kind, device)
    assert_same(lambda: checkpoint(layer, x, edges, use_reentrant=False), layer, x)


@pytest.mark.parametrize("kind", KINDS)
def test_second_derivatives(device, kind):
    layer, x, edges = setting(kind, device)

    def penalty():
        return torch.autograd.grad(layer(x, edges).tanh().sum(), x, create_graph=True)

    assert_same(penalty, layer, x)


@pytest.mark.parametrize("kind", KINDS)
def test_inference_mode_and_then_training(device, kind):
    layer, x, edges = setting(kind, device)

    def run():
        with torch.inference_mode():
            inferred = layer(x, edges), layer(x.clone(), edges.clone())
        return *(t.clone() for t in inferred), layer(x, edges)

    assert_same(run, layer, x)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("strict", [False, True])
def test_an_edge_index_object_in_and_out_of_inference_mode(backend, kind, strict):
    layer, x, edges = setting(kind, backend, torch.float32)

    def run():
        before = layer(x, EdgeIndex(edges))
        with torch.inference_mode():
            inferred = layer(x, EdgeIndex(edges)) + layer(x, EdgeIndex(edges.clone()))
        return before, inferred.clone()

    assert_same(run, x, strict=strict, accelerated=strict, tolerance=1e-4)


@pytest.mark.parametrize("kind", [*KINDS, nn.GATv2Conv, nn.TransformerConv])
def test_autocast(device, kind):
    layer, x, edges = setting(kind, device, torch.float32)

    def run():
        with torch.autocast(device, torch.bfloat16):
            return layer(x, edges)

    assert_same(run, x, tolerance=0.06)


def test_a_dispatch_mode_sees_the_stock_operations(no_bypass):
    layer, x, edges = setting(nn.SAGEConv)
    with ag.patch():
        program = make_fx(layer)(x, edges)
    assert "dispatch mode" in reasons()
    other = edge_index()
    torch.testing.assert_close(program(x, other), layer(x, other))


def test_function_transforms_run_as_stock(no_bypass):
    layer, x, edges = setting(nn.GCNConv)
    jacobian = torch.func.jacrev(lambda x: layer(x, edges))
    assert_same(lambda: jacobian(x), layer, strict=False, accelerated=False)
    assert "torch.func" in reasons()


@pytest.mark.parametrize("kind", [nn.GATConv, lambda *sizes: nn.SAGEConv(*sizes, aggr="max")])
def test_batched_gradients(device, no_bypass, kind):
    layer, x, edges = setting(kind, device)
    jacobian = torch.autograd.functional.jacobian
    assert_same(lambda: jacobian(lambda x: layer(x, edges), x, vectorize=True), strict=False)
    assert "batched gradients" in reasons()


def compare_shared_gradients():
    model = torch.nn.parallel.DistributedDataParallel(nn.GAT(5, 8, 2).double())
    x, edges, grads = randn(NUM_NODES, 5), edge_index(), []
    for patched in (False, True):
        if patched:
            ag.patch(strict=True)
        model.zero_grad()
        model(x, edges).square().sum().backward()
        grads.append([p.grad.clone() for p in model.parameters()])
    torch.testing.assert_close(*grads)
    assert ag.report().accelerated > 0


def train_one_rank(rank, folder):
    torch.distributed.init_process_group("gloo", f"file://{folder}/store", world_size=2, rank=rank)
    torch.manual_seed(rank)
    compare_shared_gradients()
    # The model must go before the group. As its last owner, DDP would wait for Gloo's threads while
    # holding the GIL, which they need to free their work: a deadlock in stock PyTorch.
    gc.collect()
    torch.distributed.destroy_process_group()


@pytest.mark.timeout(120)
def test_distributed_data_parallel(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.multiprocessing.spawn(train_one_rank, (tmp_path,), nprocs=2, daemon=True)


@pytest.mark.gpu
def test_a_captured_cuda_graph_sees_refilled_edges(no_bypass):
    layer, x, edges = setting(nn.SAGEConv, "cuda")
    graph = torch.cuda.CUDAGraph()
    with ag.patch(), torch.no_grad():
        layer(x, edges)
        with torch.cuda.graph(graph):
            out = layer(x, edges)
    assert "capture" in reasons()
    edges.copy_(edge_index("cuda"))
    graph.replay()
    torch.testing.assert_close(out, layer(x, edges))

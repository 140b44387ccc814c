import pytest
import torch
from torch_geometric.nn import MessagePassing

import adaptive_gnn as ag
from adaptive_gnn.tools.datasets import planted_communities
from adaptive_gnn.tools.workloads.agreement import row_error
from adaptive_gnn.tools.workloads.comparison import compare
from adaptive_gnn.tools.workloads.framework import MODELS
from adaptive_gnn.tools.workloads.task import node_task
from adaptive_gnn_pyg.workloads import FRAMEWORK
from adaptive_gnn_pyg.workloads.models import Model


@pytest.fixture(scope="module")
def tasks():
    return [node_task(planted_communities(300, 8))]


@pytest.fixture
def intercept(monkeypatch):
    """Puts `change(output, edge_index, is_patched)` after every model."""

    def intercept(change):
        stock, forward = MessagePassing.aggregate, Model.forward

        def changed(self, x, edge_index, batch):
            is_patched = MessagePassing.aggregate is not stock
            return change(forward(self, x, edge_index, batch), edge_index, is_patched)

        monkeypatch.setattr(Model, "forward", changed)

    return intercept


@pytest.mark.parametrize("model", MODELS)
def test_every_model_agrees_with_stock_on_our_kernels(model, tasks, monkeypatch):
    monkeypatch.setattr(ag, "patch", lambda patch=ag.patch: patch(strict=True))
    result = compare(FRAMEWORK, model, 16, tasks, seconds=0.001)
    assert result.output_error < 1e-4
    assert result.gradient_error < 1e-3
    assert result.bypassed == 0
    assert result.train.speedup == pytest.approx(
        result.train.stock.time.ms / result.train.patched.time.ms
    )


def test_a_wrong_output_is_noticed(tasks, intercept):
    intercept(lambda out, _, patched: out.index_fill(0, torch.tensor([5]), 0) if patched else out)
    assert not compare(FRAMEWORK, "gcn", 16, tasks, seconds=0.001).agrees


def test_a_wrong_gradient_is_noticed(tasks, intercept):
    intercept(lambda out, _, patched: 2 * out - out.detach() if patched else out)
    result = compare(FRAMEWORK, "gcn", 16, tasks, seconds=0.001)
    assert result.output_error == 0
    assert not result.agrees


def test_stock_running_out_of_memory_leaves_the_other_figures(tasks, intercept):
    def change(out, _, patched):
        if out.requires_grad and not patched:
            raise torch.cuda.OutOfMemoryError
        return out

    intercept(change)
    result = compare(FRAMEWORK, "gcn", 16, tasks, seconds=0.001, rounds=2)
    assert result.train.stock is result.train.speedup is result.gradient_error is None
    assert result.train.patched.time.samples >= 4
    assert result.infer.speedup > 0


def test_unseen_tasks_never_repeat_an_index_tensor_and_rounds_alternate(tasks, intercept):
    calls = []
    intercept(lambda out, edge_index, patched: calls.append((edge_index, patched)) or out)
    compare(FRAMEWORK, "gcn", 16, tasks, seconds=0.001, rounds=3, unseen=True)
    addresses = [edge_index.data_ptr() for edge_index, _ in calls]
    assert len({*addresses, tasks[0].edge_index.data_ptr()}) == len(calls) + 1
    states = torch.tensor([patched for _, patched in calls]).unique_consecutive()
    assert states[:6].tolist() == [False, True] * 3


def test_row_error_sees_one_small_row_beside_a_hub():
    expected = torch.tensor([[1e3, 1e3], [1.0, 1.0], [1.0, 1.0]])
    assert row_error(expected * 1.0001, expected) < 2e-4
    assert row_error(expected + torch.tensor([[0], [1], [0]]), expected) == 0.5
    assert row_error(expected * torch.nan, expected) == torch.inf
    assert row_error(expected[:, :1], expected) == torch.inf

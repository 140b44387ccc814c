"""A step on a batch that has brought the ranges of its indices to the GPU."""

import pytest
import torch
from torch_geometric import nn
from torch_geometric.data import Batch

import adaptive_gnn as ag
from adaptive_gnn_pyg.batching import transfer
from tests.support.batches import molecule, ran


@pytest.mark.parametrize("is_argument", [False, True])
def test_a_replayed_step_sees_an_edit(kernels, monkeypatch, is_argument):
    if kernels == "cpu":
        monkeypatch.setattr(transfer, "_gpu", torch.device)
    layer = nn.GCNConv(3, 3).to(kernels).requires_grad_(False)
    batch = Batch.from_data_list([molecule(i) for i in range(8)])
    edited = batch.edge_index.flip(0).to(kernels)
    before, after = (layer(batch.x.to(kernels), ids) for ids in (edited.flip(0), edited))
    with ag.patch():
        x, edges = batch.to(kernels).x, batch.edge_index
        layer(x, edges)
        step = ag.replay(lambda *given: layer(x, *(given or [edges])))
        arguments = [edges] * is_argument
        for _ in range(8):
            torch.testing.assert_close(step(*arguments), before, atol=1e-4, rtol=1e-4)
        assert ran("move a batch") and ag.report().replayed
        edges.data.copy_(edited)
        torch.testing.assert_close(step(*arguments), after, atol=1e-4, rtol=1e-4)

"""A user's own attention inside a non-reentrant checkpoint."""

import pytest
import torch
from torch.nn.functional import dropout
from torch.utils.checkpoint import checkpoint
from torch_geometric.nn import MessagePassing
from torch_geometric.utils import softmax

from tests.support.attention import fused_calls
from tests.support.plain_code import NODES, assert_same, edges, randn


class Attention(MessagePassing):
    def __init__(self, rate):
        super().__init__(node_dim=0)
        self.rate = rate

    def forward(self, x, e, pair):
        out = self.propagate(pair, q=2 * x, k=x.sin(), v=x.cos(), e=e).tanh()
        return out, self.weights

    def message(self, q_i, k_j, v_j, e, index, size_i):
        self.weights = softmax((q_i * (k_j + e)).sum(-1) / 2, index, None, size_i)
        return (v_j + e) * dropout(self.weights, self.rate).unsqueeze(-1)


@pytest.mark.parametrize("rate", [0.0, 0.5])
@pytest.mark.parametrize("reads_weights", [False, True])
def test_both_runs_are_fused(reads_weights, rate, cuda_backend):
    layer, pair = Attention(rate), edges(cuda_backend)
    x, e = randn(NODES, 2, 4, device=cuda_backend), randn(pair.shape[1], 2, 4, device=cuda_backend)

    def run():
        torch.manual_seed(0)
        out, weights = checkpoint(layer, x, e, pair, use_reentrant=False)
        return (out, weights.cumsum(0)) if reads_weights else out  # read between the two runs

    assert_same(run, x, e)
    assert fused_calls() >= 4

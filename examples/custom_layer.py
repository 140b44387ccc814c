"""A layer of your own is accelerated as it stands: nothing is registered or rewritten."""

import torch
from torch_geometric.nn import MessagePassing
from torch_geometric.utils import softmax

import adaptive_gnn


class ScoredConv(MessagePassing):
    """Averages the neighbours, weighted by a learned score for each pair of nodes."""

    def __init__(self, inputs, outputs):
        super().__init__(aggr="sum")
        self.linear = torch.nn.Linear(inputs, outputs)
        self.score = torch.nn.Linear(inputs, 1)

    def forward(self, x, edge_index):
        return self.propagate(edge_index, x=self.linear(x), score=self.score(x))

    def message(self, x_j, score_i, score_j, index, size_i):
        weight = softmax(torch.tanh(score_i - score_j), index, num_nodes=size_i)
        return weight * x_j  # patched, this [edges, outputs] tensor is never built


device = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)
x = torch.randn(20_000, 32, device=device)
edge_index = torch.randint(20_000, (2, 1_000_000), device=device)
layer = ScoredConv(32, 64).to(device)

stock = layer(x, edge_index)
with adaptive_gnn.patch(strict=True):  # strict: raise an error rather than run anything as stock
    patched = layer(x, edge_index)

torch.testing.assert_close(patched, stock, rtol=1e-4, atol=1e-4)
print("patched and stock agree")
print(adaptive_gnn.report(details=True))

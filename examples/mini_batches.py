"""GraphSAGE on mini-batches from PyG's NeighborLoader, with no pyg-lib or torch-sparse."""

import torch
import torch.nn.functional as F
from torch_geometric.data import Data
from torch_geometric.loader import NeighborLoader
from torch_geometric.nn import GraphSAGE

import adaptive_gnn

device = "cuda" if torch.cuda.is_available() else "cpu"

# The data stays on the host. If it fits on the GPU, `data.to(device)` does without `sample_on`.
adaptive_gnn.patch(sample_on=device)
torch.manual_seed(0)

# Eight communities. The features say little about a node's own, but its neighbours mostly share it.
nodes, edges = 10_000, 300_000
y = torch.arange(nodes) % 8
x = torch.randn(nodes, 32) + 0.3 * torch.randn(8, 32)[y]
src, dst = torch.randint(nodes, (2, edges))
src = torch.where(torch.rand(edges) < 0.6, src - y[src] + y[dst], src)
data = Data(x, torch.stack([src, dst]), y=y)
train_mask = torch.rand(nodes) < 0.7

train_loader = NeighborLoader(data, [10, 5], train_mask, batch_size=256, shuffle=True)
test_loader = NeighborLoader(data, [-1, -1], ~train_mask, batch_size=1024)

model = GraphSAGE(in_channels=32, hidden_channels=32, num_layers=2, out_channels=8).to(device)
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)

for batch in train_loader:
    optimizer.zero_grad()
    logits = model(batch.x, batch.edge_index)[: batch.batch_size]
    F.cross_entropy(logits, batch.y[: batch.batch_size]).backward()
    optimizer.step()

with torch.no_grad():
    correct = [(model(b.x, b.edge_index).argmax(1) == b.y)[: b.batch_size] for b in test_loader]
print(f"test accuracy: {torch.cat(correct).float().mean():.1%}")
print(adaptive_gnn.report())

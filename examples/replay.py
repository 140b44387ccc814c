"""A small graph, where Python sets the time: each training step is replayed as a CUDA graph."""

import torch
import torch.nn.functional as F
from torch_geometric.nn import GCN

import adaptive_gnn

adaptive_gnn.patch()

device = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)

nodes, edges = 2_000, 20_000
y = torch.arange(nodes, device=device) % 8
x = torch.randn(nodes, 32, device=device) + 0.5 * torch.randn(8, 32, device=device)[y]
src, dst = torch.randint(nodes, (2, edges), device=device)
edge_index = torch.stack([src - y[src] + y[dst], dst])
is_train = torch.rand(nodes, device=device) < 0.5

model = GCN(32, 64, num_layers=2, out_channels=8, dropout=0.5).to(device)
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)


@adaptive_gnn.replay
def train():
    model.train()
    optimizer.zero_grad()
    loss = F.cross_entropy(model(x, edge_index)[is_train], y[is_train])
    loss.backward()
    optimizer.step()
    return loss.item()


@adaptive_gnn.replay
@torch.no_grad()
def predict():
    model.eval()
    return model(x, edge_index).argmax(1)


for epoch in range(1, 31):
    loss, correct = train(), predict() == y
    if epoch % 10 == 0:
        print(f"loss: {loss:.3f}, test accuracy: {correct[~is_train].float().mean():.1%}")
print(adaptive_gnn.report())

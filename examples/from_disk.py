"""GraphSAGE on mini-batches from a store on disk, within a memory budget."""

import tempfile

import torch
import torch.nn.functional as F
from torch_geometric.nn import GraphSAGE

import adaptive_gnn as ag

device = "cuda" if torch.cuda.is_available() else "cpu"
ag.patch()
torch.manual_seed(0)

# Eight communities. A graph that is larger than memory comes from files: convert() takes paths too.
nodes, edges = 8_000, 160_000
y = torch.arange(nodes) % 8
x = torch.randn(nodes, 32) + 0.4 * torch.randn(8, 32)[y]
src, dst = torch.randint(nodes, (2, edges))
src = torch.where(torch.rand(edges) < 0.6, src - y[src] + y[dst], src)
train_mask = torch.rand(nodes) < 0.7

model = GraphSAGE(in_channels=32, hidden_channels=32, num_layers=2, out_channels=8).to(device)
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)

with tempfile.TemporaryDirectory() as folder:
    store = ag.storage.convert(f"{folder}/graph.store", (src, dst), x, y, progress=False)
    options = {"batch_size": 256, "memory_budget": "256MiB", "device": device}
    train_loader = ag.storage.BlockLoader(store, train_mask, [10, 5], **options)
    test_loader = ag.storage.BlockLoader(store, ~train_mask, [20, 10], shuffle=False, **options)

    for batch in train_loader:
        data = batch.to_pyg()
        optimizer.zero_grad()
        logits = model(data.x, data.edge_index)[: data.batch_size]
        F.cross_entropy(logits, data.y[: data.batch_size]).backward()
        optimizer.step()

    with torch.no_grad():
        correct = [(model(b.x, b.edge_index).argmax(1) == b.y)[: b.batch_size] for b in test_loader]

stats = train_loader.stats()
print(f"test accuracy: {torch.cat(correct).float().mean():.1%}")
print(f"read {stats['bytes_read']} bytes in {stats['reads']} reads")

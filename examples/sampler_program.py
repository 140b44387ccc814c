"""A layer-wise sampler of one's own, and a GCN trained on its blocks. It needs no PyG."""

import torch

import adaptive_gnn as ag

device = "cuda" if torch.cuda.is_available() else "cpu"
nodes, classes = 4000, 4
y = torch.arange(nodes, device=device) % classes
x = torch.eye(classes, 16, device=device)[y] + torch.randn(nodes, 16, device=device)
src = torch.randint(nodes, (20 * nodes,), device=device)
dst = (src + classes * torch.randint_like(src, nodes)) % nodes  # edges stay within a class
graph = ag.Graph.from_edges(src, dst, nodes)


def by_feature_norm(A, frontier, size, norms):
    mean = A / A.sum("dst")
    sub = mean[:, frontier]  # extract
    scores = (sub**2).sum("src").sqrt() * sub.src(norms)  # compute
    picked = sub.select_layer(size, scores)  # select
    return picked * picked.importance()  # finalise: an unbiased estimate of the mean


train, test = torch.arange(nodes, device=device).split([3500, 500])
sampler = ag.sampling.ProgramSampler(
    graph,
    train,
    by_feature_norm,
    [600, 1500],
    128,
    constants={"norms": x.norm(dim=1)},
    shuffle=True,
)
print(sampler.explain())

first, second = torch.nn.Linear(16, 32).to(device), torch.nn.Linear(32, classes).to(device)
optimiser = torch.optim.Adam([*first.parameters(), *second.parameters()], lr=0.02)


def predict(blocks):
    outer, inner = blocks
    hidden = first(ag.gspmm(outer.graph(), "mul", "sum", x[outer.node_ids], outer.weights)).relu()
    return second(ag.gspmm(inner.graph(), "mul", "sum", hidden, inner.weights))


for blocks in sampler:
    seeds = blocks[-1].node_ids[: blocks[-1].num_dst]
    optimiser.zero_grad()
    torch.nn.functional.cross_entropy(predict(blocks), y[seeds]).backward()
    optimiser.step()

guesses = torch.cat([predict(sampler.sample(seeds)).argmax(1) for seeds in test.split(128)])
print(f"test accuracy: {(guesses == y[test]).float().mean():.1%}")

"""Point clouds that are hard to search, and searches that compare all pairs in float64."""

import torch


def awkward(kind, count, dims=3, dtype=torch.float32):
    """Differences are small multiples of a power of two, so float32 has no doubt about a tie."""
    lattice = torch.randint(-40, 40, (count, dims), dtype=torch.float64) / 8
    if kind == "far":
        lattice += 2.0**19
    elif kind == "repeated":
        lattice = lattice[torch.randint(min(count, 5), (count,))]
    elif kind == "clustered":
        lattice = lattice / 16 + torch.randint(-1, 2, (count, 1)) * 4
    elif kind == "outlier":
        lattice[count // 2] = 2.0**8
    return lattice.to(dtype)


def batch_of(sizes):
    return torch.repeat_interleave(torch.tensor(sizes))


def all_pairs(x, y, limit, r=None, batch_x=None, batch_y=None, loops="kept"):
    x, y = (points.detach().cpu().double() for points in (x, y))
    squares = (y[:, None] - x).square().sum(2)
    allowed = torch.ones_like(squares, dtype=torch.bool) if r is None else squares < r * r
    if batch_x is not None:
        allowed &= batch_y.cpu()[:, None] == batch_x.cpu()
    if loops == "skipped":
        allowed.fill_diagonal_(False)
    keys = (squares if r is None else torch.zeros_like(squares)).where(allowed, torch.inf)
    ranked = keys.argsort(dim=1, stable=True)[:, :limit]
    queries = torch.arange(len(y))[:, None].expand_as(ranked)
    kept = allowed.gather(1, ranked) & ((ranked != queries) | (loops != "dropped"))
    return torch.stack([queries[kept], ranked[kept]])


def highest_first(x, y, k, batch_x=None, batch_y=None):
    """The nearest, with another rule for ties than ours."""
    batches = [] if batch_x is None else [batch_x.flip(0), batch_y]
    queries, others = all_pairs(x.flip(0), y, k, None, *batches)
    return torch.stack([queries, len(x) - 1 - others])


def farthest_first(x, count, start=0):
    x, picks = x.cpu().double(), [start]
    gaps = torch.full((len(x),), torch.inf, dtype=torch.float64)
    while len(picks) < count:
        gaps = gaps.minimum((x - x[picks[-1]]).square().sum(1))
        picks.append(int(gaps.argmax()))
    return picks

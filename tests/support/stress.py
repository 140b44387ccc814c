"""Many threads run layers on a GPU, on shared and own streams, and compare with stock's results.

python -m tests.support.stress [CALLS]
"""

import random
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import torch
from torch_geometric import nn

import adaptive_gnn as ag

NODES, WIDTH, TYPES, THREADS = 2000, 16, 3, 8
EDGE_COUNTS = (9000, 20_000, 20_001, 300_000)


def layers():
    plain = {
        "gcn": nn.GCNConv(WIDTH, WIDTH),
        "sage": nn.SAGEConv(WIDTH, WIDTH),
        "max": nn.SAGEConv(WIDTH, WIDTH, "max"),
        "gin": nn.GINConv(torch.nn.Linear(WIDTH, WIDTH), aggr="mean"),
        "gat": nn.GATConv(WIDTH, 4, 4),
        "gatv2": nn.GATv2Conv(WIDTH, 4, 4),
        "transformer": nn.TransformerConv(WIDTH, 4, 4),
        "appnp": nn.APPNP(2, 0.1),
        "agnn": nn.AGNNConv(),
        "rgcn": nn.RGCNConv(WIDTH, WIDTH, TYPES),
    }
    return {name: layer.cuda().requires_grad_(False) for name, layer in plain.items()}


class Edges:
    """One graph, in the tensors and the ``Graph`` that callers hold."""

    def __init__(self, number, index, types):
        self.number, self.index, self.types = number, index, types
        self.graph = None

    def copy(self):
        return Edges(self.number, self.index.clone(), self.types.clone())


def edges_with_hubs(number, count):
    index = (torch.rand(2, count) ** 3 * NODES).long()
    return Edges(number, index.cuda(), torch.randint(TYPES, (count,)).cuda())


def run_layer(name, layer, x, edges, trains):
    x = x.detach().requires_grad_(trains)
    if name != "gspmm":
        out = layer(x, edges.index, edges.types) if name == "rgcn" else layer(x, edges.index)
    elif layer is None:
        out = nn.SimpleConv("mean")(x, edges.index)
    else:
        edges.graph = edges.graph or ag.Graph.from_edges(*edges.index, NODES)
        out = ag.gspmm(edges.graph, "copy", "mean", x)
    return [out.detach(), *(torch.autograd.grad(out, x, x.detach()) if trains else ())]


def stress(calls):
    """How many calls gave a wrong result, by layer."""
    torch.manual_seed(0)
    models, x = layers(), torch.randn(NODES, WIDTH).cuda()
    originals = [edges_with_hubs(*pair) for pair in enumerate(EDGE_COUNTS)]
    expected = {
        (name, edges.number): run_layer(name, layer, x, edges, True)
        for name, layer in (models | {"gspmm": None}).items()
        for edges in originals
    }
    models["gspmm"] = ag.gspmm
    shared, side = [edges.copy() for edges in originals], torch.cuda.Stream()
    torch.cuda.synchronize()

    def pick(draw, stream):
        """A new graph, or one that all threads use until one of them replaces it."""
        number, chance = draw.randrange(len(originals)), draw.random()
        if chance < 0.4:
            return originals[number].copy()
        if chance < 0.42:
            replacement = originals[number].copy()
            stream.synchronize()
            shared[number] = replacement
        edges = shared[number]
        edges.index.record_stream(stream)
        edges.types.record_stream(stream)
        return edges

    def work(seed, streams, count):
        draw, stream, errors = random.Random(seed), streams[seed % len(streams)], []
        with torch.cuda.stream(stream):
            for _ in range(count):
                name, edges = draw.choice(list(models)), pick(draw, stream)
                if draw.random() < 0.1:
                    torch.cuda._sleep(draw.randrange(2 * 10**6))
                found = run_layer(name, models[name], x, edges, draw.random() < 0.5)
                pairs = zip(found, expected[name, edges.number], strict=False)
                errors += [(name, (got - want).norm() / want.norm()) for got, want in pairs]
                del edges  # and what its memory is reused for shows in a late read
                torch.zeros(
                    draw.choice((NODES + 1, *EDGE_COUNTS)), dtype=torch.int32, device="cuda"
                )
            return Counter(name for name, error in errors if not error < 1e-3)

    default, wrong = torch.cuda.default_stream(), Counter()
    mixed = [default, default, side, side, *(torch.cuda.Stream() for _ in range(THREADS - 4))]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-4)
    try:
        for streams, strict, share in (([default], False, 4), (mixed, False, 4), (mixed, True, 2)):
            count = -(-calls // (share * THREADS))
            with ag.patch(strict=strict), ThreadPoolExecutor(THREADS) as pool:
                wrong = sum(
                    pool.map(work, range(THREADS), *[[v] * THREADS for v in (streams, count)]),
                    wrong,
                )
    finally:
        sys.setswitchinterval(interval)
    return wrong


if __name__ == "__main__":
    total = int(sys.argv[1]) if sys.argv[1:] else 10_000
    failures = stress(total)
    print(f"{total} calls, {ag.report().accelerated} operator calls, wrong: {dict(failures)}")
    sys.exit(bool(failures))

"""Launches every kernel family, forward and backward, for compute-sanitizer to watch."""

import torch

import adaptive_gnn as ag
from adaptive_gnn.graph import clusters
from adaptive_gnn.graph.bounds import row_bounds
from adaptive_gnn.graph.content import Reading
from adaptive_gnn.ir.operator import classic, operands_of
from adaptive_gnn.ir.reducers import MEAN, MEMBERS, NORMALISED_WITH_LOOPS, SUM, together
from adaptive_gnn.ops import attention, columns, extremes, norms
from adaptive_gnn.ops.convolution import convolve
from adaptive_gnn.ops.unprepared import Unprepared
from adaptive_gnn.planning import policy
from adaptive_gnn.planning.planner import execute
from adaptive_gnn.sampling import methods
from adaptive_gnn.sampling.adjacency import Adjacency
from adaptive_gnn.sampling.groups import GroupSampler
from adaptive_gnn.sampling.randomness import Key
from adaptive_gnn.sampling.walks import walk
from adaptive_gnn.sampling.weights import Weights
from cupy_kernels.schedule import Schedule
from tests.support import oracle, sampling
from tests.support.attention import Case

SCHEDULES = [
    Schedule("row", 2, 4, chunk=16, window=64),
    Schedule("row", 4, 1, packs=2, group=2, chunk=32),
    Schedule("edge", 4, 2, group=2),
]


def sample(device):
    seeds = torch.arange(12, device=device)
    for num_nodes in (sampling.NODES, 10**5):  # direct tables, and hashed ones
        lists = Adjacency.of(ag.Graph.from_edges(*sampling.lumpy_edges(device), num_nodes), "in")
        prepared = Weights(lists, sampling.lumpy_weights(device))
        for algorithm in ("floyd", *methods.WEIGHTED_ALGORITHMS):
            weights = None if algorithm == "floyd" else prepared
            for method in sampling.methods_of(algorithm, device):
                for replace in (False, True):
                    options = {"weights": weights, "replace": replace, "method": method}
                    GroupSampler(lists, [70, 3], **options).sample(seeds.view(3, 4), Key(0))
            method = methods.Method(algorithm)
            walk(weights or lists, seeds, 20, Key(0), p=0.5, edge_ids=True, method=method)
    for program in ("ladies", "labor"):
        list(ag.sampling.ProgramSampler(sampling.lumpy_graph(device), seeds, program, [5, 5], 4))


def search(device):
    x, batch = torch.rand(9000, 3, device=device), torch.arange(9000, device=device) // 7000
    for points, clouds in ((x, batch), (x[:301], None), (x[:301].repeat(1, 7), batch[:301])):
        ag.geometry.knn_graph(points, 140, clouds)
        ag.geometry.radius_graph(points, 0.4, clouds)
        ag.geometry.fps(points, clouds, 0.01)
    ag.geometry.graclus_cluster(*ag.geometry.radius_graph(x, 0.05, max_num_neighbors=10**6))


def attend(device):
    for name in ("gat edges", "odd"):
        case = Case(name, 3, 6, device, dropout=0.5)
        x, *others = (tensor.float().to(device).requires_grad_() for tensor in case.inputs)
        case.ours(attention.project(x, x[:1])[0], *others).sum().backward()


if __name__ == "__main__":
    src, dst = oracle.awkward_edges()
    g = ag.Graph.from_edges(src.cuda(), dst.cuda(), 23, 19)
    edges = torch.stack([src, dst]).cuda()
    assert row_bounds(edges, edges.data_ptr(), 2, len(src), 1) == (edges.amax(1) + 1).tolist()
    assert Reading(edges).digests()[1] == Reading(edges[1].int()).digests()[0]
    for dtype, depth in ((torch.float32, 12), (torch.bfloat16, 7)):
        x = torch.randn(23, 3, depth).to("cuda", dtype).requires_grad_()
        w = torch.randn(len(src), 3, 1).to("cuda", dtype).requires_grad_()
        several = classic("mul", operands_of((x, w), "ue"), together(MEMBERS), dtype, "share")
        for schedule in SCHEDULES:
            execute(several, g, (x, w), (), schedule)
            for reduce in ("mean", "max"):
                out = ag.gspmm(g, "mul", reduce, x, ag.edge_softmax(g, w), schedule=schedule)
                out.sum().backward()
        picked = torch.randint(-1, len(src), x[:19].shape, dtype=torch.int32, device="cuda")
        extremes.drop_infinite(g, out.detach().div_(0), picked)
    square = ag.Graph.from_edges(src.cuda(), dst.cuda(), 23)
    for kind, weight in ((NORMALISED_WITH_LOOPS, None), (MEAN, w.detach()[:, 0, 0])):
        convolve(square, kind, x.flatten(1), weight, bias=x[0].flatten()).sum().backward()
    x, addend = (torch.randn(n, 37, device="cuda", requires_grad=True) for n in (23, len(src)))
    Unprepared(edges, 23).convolve(SUM, x, eps=x.new_ones(1), addend=addend).sum().backward()
    policy.TALL_SUM_WORK = policy.NORMALISED_ROWS = 1
    for dtype, width in ((torch.float32, 36), (torch.bfloat16, 520)):
        shapes = ((701, width), (width,), (width,))
        inputs = [torch.randn(shape).to("cuda", dtype).requires_grad_() for shape in shapes]
        norms.layer_norm(*inputs).sum().backward()
    with torch.no_grad():
        columns.column_sums(torch.randn(700, 36, device="cuda"))
    clusters._labels(square.dst.offsets(23), square.sorted_neighbours("v"))
    attend("cuda")
    sample("cuda")
    search("cuda")
    torch.cuda.synchronize()
    print(f"{ag.report().accelerated} operator calls")

"""Operators that are given as a formula, beside the same function in float64 PyTorch."""

import torch

import adaptive_gnn as ag
from adaptive_gnn.graph.survey import survey
from adaptive_gnn.ir.operator import describe, operands_of
from adaptive_gnn.ir.reducers import BY_NAME
from adaptive_gnn.ops import autograd
from adaptive_gnn.planning.planner import execute_plain
from cupy_kernels.formulas import formula
from tests.support import oracle

ROWS = {"u": 23, "v": 19, "g": 1}


class Case:
    """``text`` reads the tensors as a, b, c and so on; ``function`` gets their gathered rows."""

    def __init__(self, device, text, function, sides, reduce="sum", ties="none", edges=None):
        self.device, self.function, self.sides, self.reduce = device, function, sides, reduce
        self.expr, self.ties = formula(text, "a b c d e"), ties
        src, dst = edges or oracle.awkward_edges()
        self.ids = {"u": src, "v": dst, "e": torch.arange(len(src)), "g": torch.zeros_like(src)}
        self.rows = ROWS | {"e": len(src)}
        self.graph = ag.Graph.from_edges(src.to(device), dst.to(device), ROWS["u"], ROWS["v"])

    def with_third(self, ids, size):
        self.ids["w"], self.rows["w"] = ids, size
        self.graph = self.graph.with_third(survey(ids.to(self.device)[None])[0], size)
        return self

    def random(self, *shapes, dtype=torch.float64):
        pairs = zip(self.sides, shapes, strict=True)
        return [torch.randn(self.rows[side], *shape).to(dtype) for side, shape in pairs]

    def operator(self, tensors, dtype):
        shape = tuple(torch.broadcast_shapes(*[t.shape[1:] for t in tensors]))
        target, operands = "e" if self.reduce == "none" else "v", operands_of(tensors, self.sides)
        reducer = BY_NAME[self.reduce]
        return describe(self.expr, operands, shape, target, reducer, shape, dtype, self.ties)

    def expected(self, tensors):
        values = self.function(*[t[self.ids[s]] for t, s in zip(tensors, self.sides, strict=True)])
        if self.reduce == "none":
            return values
        if self.ties != "share":
            return oracle.reduce_rows(values, self.ids["v"], ROWS["v"], self.reduce)
        index = self.ids["v"].view(-1, *[1] * (values.dim() - 1)).expand_as(values)
        zeros = values.new_zeros(ROWS["v"], *values.shape[1:])
        return zeros.scatter_reduce(0, index, values, f"a{self.reduce}", include_self=False)

    def check(self, tensors, dtype=None, schedule=None, orders=1, tolerance=None):
        """Compares the result, also the plain back end's, and so many orders of derivatives."""
        dtype, floats = dtype or tensors[0].dtype, [t.is_floating_point() for t in tensors]
        mine = [t.to(self.device).detach().requires_grad_(t.is_floating_point()) for t in tensors]
        exact = [t.detach().double().requires_grad_(t.is_floating_point()) for t in tensors]
        op = self.operator(tensors, dtype)
        ours, theirs = [autograd.apply(op, self.graph, mine, (), schedule)], [self.expected(exact)]
        assert ours[0].dtype == dtype
        oracle.assert_close(ours[0], theirs[0], tolerance)
        oracle.assert_close(execute_plain(op, self.graph, mine, ())[0], theirs[0], tolerance)
        for order in range(orders):
            seeds = [torch.randn(t.shape).to(t.dtype) for t in ours]
            ours, theirs = (
                _gradients(
                    outputs,
                    [t for t, f in zip(inputs, floats, strict=True) if f],
                    seeds,
                    order + 1 < orders,
                )
                for outputs, inputs in ((ours, mine), (theirs, exact))
            )
            for a, b in zip(ours, theirs, strict=True):
                oracle.assert_close(a, b, tolerance)


def _gradients(outputs, inputs, seeds, create_graph):
    total = sum((out * seed.to(out)).sum() for out, seed in zip(outputs, seeds, strict=True))
    return torch.autograd.grad(total, inputs, create_graph=create_graph, materialize_grads=True)


def launches():
    """How often each operator has run since the report was reset."""
    counts = {}
    for row in ag.report().to_dict()["operators"]:
        counts[row["operator"]] = counts.get(row["operator"], 0) + row["calls"]
    return counts

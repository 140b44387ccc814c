"""Attention in a few lines of plain PyTorch, and inputs for each form of it."""

import pytest
import torch
import torch.nn.functional as F

import adaptive_gnn as ag
from adaptive_gnn.ir import attention as forms
from adaptive_gnn.ops import attention
from adaptive_gnn.planning import attention_rule
from tests.support import oracle

SLOPE = 0.2
ON_GPU_ONLY = pytest.mark.parametrize(
    "backend", [pytest.param("cuda", marks=pytest.mark.gpu)], indirect=True
)


def force(monkeypatch, **fields):
    choose = attention_rule.choose
    monkeypatch.setattr(attention_rule, "choose", lambda *args: choose(*args)._replace(**fields))


def shaped(form, tensors, dtype, **options):
    return forms.shaped(form, forms.traits_of(tensors), dtype, **options)


def leaky(x):
    return F.leaky_relu(x, SLOPE)


ODD = forms.Form(
    "odd",
    ("mul", ("sigmoid", ("mul", ("load", 0), ("load", 1))), ("add", ("load", 2), ("load", 3))),
    ("mul", ("sub", ("load", 0), ("load", 2)), ("load", 4)),
    "uvgeu",
    True,
)
"""Values per head on every side, inside a sum over the depth and inside the value."""

FORMS = {  # which operands have a depth; the score and the value
    "gat": (forms.GAT, "x..", lambda x, a, b: (leaky(a + b), x)),
    "gat edges": (forms.GAT_WITH_EDGES, "x...", lambda x, a, b, e: (leaky(a + b + e), x)),
    "gat weighted": (forms.GAT_WEIGHTED, "x...", lambda x, a, b, w: (leaky(a + b), x * w)),
    "edge gat": (forms.EDGE_GAT, "x...x", lambda x, a, b, e, y: (leaky(a + b + e), x + y)),
    "gatv2": (forms.GATV2, "xxx", lambda x, y, a: (leaky(x + y) * a, x)),
    "gatv2 edges": (forms.GATV2_WITH_EDGES, "xxxx", lambda x, y, a, e: (leaky(x + y + e) * a, x)),
    "transformer": (forms.TRANSFORMER, "xxx", lambda v, k, q: (k * q, v)),
    "transformer edges": (
        forms.TRANSFORMER_WITH_EDGES,
        "xxxx",
        lambda v, k, q, e: ((k + e) * q, v + e),
    ),
    "dot gat": (forms.DOT_GAT, "xx", lambda x, y: (x * y, x)),
    "odd": (ODD, "x....", lambda x, v, g, e, u: ((x * v).sigmoid() * (g + e), (x - g) * u)),
}


class Case:
    def __init__(self, name, heads, depth, device, edges=None, sizes=(23, 19), **options):
        self.form, spreads, self.function = FORMS[name]
        self.src, self.dst = edges or oracle.awkward_edges(*sizes)
        self.graph = ag.Graph.from_edges(self.src.to(device), self.dst.to(device), *sizes)
        self.device, self.options = device, options
        rows = {"u": sizes[0], "v": sizes[1], "e": len(self.src), "g": 1}
        self.inputs = [
            torch.randn(rows[side], heads, depth if spread == "x" else 1, dtype=torch.float64)
            for side, spread in zip(self.form.sides, spreads, strict=True)
        ]
        self.dropout = options.get("dropout", 0)
        self.keep = torch.rand(len(self.src), heads) >= self.dropout if self.dropout else None

    def ours(self, *tensors):
        op = shaped(self.form, tensors, tensors[0].dtype, **self.options)
        keep = None if self.keep is None else self.keep.to(self.device)
        return attention.attend(op, self.graph, attention.separate(tensors), (SLOPE,), keep)

    def exact(self, *tensors):
        ids = {"u": self.src, "v": self.dst, "e": slice(None), "g": slice(None)}
        sides = zip(tensors, self.form.sides, strict=True)
        scores, values = self.function(*(tensor[ids[side]] for tensor, side in sides))
        scores = scores.sum(-1, keepdim=True) * self.options.get("scale", 1)
        weights = oracle.softmax_rows(scores, self.dst)
        if self.keep is not None:
            weights = weights * self.keep[..., None] / (1 - self.dropout)
        rows = values.new_zeros(self.graph.num_dst, *values.shape[1:])
        return rows.index_add(0, self.dst, weights * values)

    def check(self, dtype):
        """Compares the output and every gradient, and makes sure that the kernels ran."""
        ag.reset_report()
        inputs = [tensor.to(dtype) for tensor in self.inputs]
        oracle.assert_matches(self.ours, self.exact, inputs, self.device)
        assert fused_calls() == ag.report().accelerated == 3


def fused_calls():
    rows = ag.report().to_dict()["operators"]
    return sum(row["calls"] for row in rows if row["operator"].startswith("attention"))

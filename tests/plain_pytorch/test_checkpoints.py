"""A lazy tensor that enters a checkpoint is plain on its second run, which must be as its first."""

import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint
from torch_geometric.nn import MessagePassing
from torch_geometric.utils import scatter, softmax

from tests.support.plain_code import NODES, WIDTH, assert_same, edges, randn


def summed(x, rows, pair):
    return torch.zeros_like(x).index_add(0, pair[1], rows)


def line_graph(e):
    ids = torch.arange(4 * len(e), device=e.device)
    return (ids * ids % len(e)).view(2, -1)


def on_line_graph(gather):
    def block(x, e, w, pair):
        lines = line_graph(e)
        rows = gather(e, lines[0]).tanh() * w[0, :WIDTH]
        return summed(x, rows.new_zeros(e.shape).index_add(0, lines[1], rows), pair)

    return block


class Conv(MessagePassing):
    def forward(self, x, e, w, pair):
        return self.propagate(pair, x=x, e=e, w=w)

    def message(self, x_i, x_j, e, w):
        return F.linear(torch.cat([x_i, x_j, e], 1), w).tanh() + e


def spread(ids):
    return ids[:, None].expand(-1, WIDTH)


BLOCKS = {
    "cat": lambda x, e, w, p: summed(x, F.linear(torch.cat([x[p[0]], e, e], 1), w).tanh(), p),
    "message": Conv(),
    "stack": lambda x, e, w, p: summed(x, torch.stack([x[p[0]], e], 1).tanh().sum(1), p),
    "on the left": lambda x, e, w, p: summed(x, (e * x[p[0]]).tanh(), p),
    "on the right": lambda x, e, w, p: summed(x, (x[p[0]] * e).tanh(), p),
    "where": lambda x, e, w, p: summed(x, torch.where(x[p[0]] > 0, e, x[p[1]]).tanh(), p),
    "einsum": lambda x, e, w, p: summed(x, torch.einsum("ef,ef->e", x[p[0]], e)[:, None] * e, p),
    "cosine": lambda x, e, w, p: summed(x, F.cosine_similarity(x[p[0]], e)[:, None] * e, p),
    "index_add": lambda x, e, w, p: summed(x, e, p).tanh(),
    "scatter_add": lambda x, e, w, p: x.scatter_add(0, spread(p[1]), e).tanh(),
    "amax": lambda x, e, w, p: torch.zeros_like(x).scatter_reduce(
        0, spread(p[1]), e, "amax", include_self=False
    ),
    "scatter": lambda x, e, w, p: scatter(e, p[1], 0, NODES, "max").tanh(),
    "softmax": lambda x, e, w, p: summed(x, softmax(e, p[1], num_nodes=NODES) * x[p[0]], p),
    "subscript": on_line_graph(lambda e, ids: e[ids]),
    "index_select": on_line_graph(lambda e, ids: e.index_select(0, ids)),
    "torch.index_select": on_line_graph(lambda e, ids: torch.index_select(e, 0, ids)),
    "gather": on_line_graph(lambda e, ids: e.gather(0, spread(ids))),
}


@pytest.mark.parametrize("is_checkpointed", [False, True])
@pytest.mark.parametrize("name", BLOCKS)
def test_edge_features_from_an_earlier_layer(name, is_checkpointed, device):
    x, w = randn(NODES, WIDTH, device=device), randn(WIDTH, 3 * WIDTH, device=device)
    pair = edges(device)

    def first():
        return (x[pair[0]] + x[pair[1]] / 2).sin()

    def run():
        e = checkpoint(first, use_reentrant=False) if is_checkpointed else first()
        return checkpoint(lambda data: BLOCKS[name](*data, w, pair), (x, e), use_reentrant=False)

    assert_same(run, x, w)

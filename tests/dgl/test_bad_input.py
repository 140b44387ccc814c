import pytest
import torch

import adaptive_gnn as ag
from tests.support.patched import reasons
from tests.support.patched_dgl import dgl, fn, graph, hetero

from adaptive_gnn_dgl.build import HAS_CUDA  # isort: skip

FAR = 10**9
ops = dgl.ops


def unlike_messages(t):
    g = hetero().to(t.device)
    g.ndata["x"] = {n: t.ones(g.num_nodes(n), i + 2) for i, n in enumerate(g.ntypes)}
    g.update_all(fn.copy_u("x", "m"), fn.sum("m", "out"))


class Makers:
    """Three nodes and four edges, and tensors beside them."""

    def __init__(self, device):
        self.device, self.g = device, dgl.graph(([0, 1, 2, 2], [1, 2, 0, 1]), device=device)

    def ones(self, *shape, dtype=None):
        return torch.ones(shape, dtype=dtype, device=self.device)

    def ids(self, *values):
        return torch.tensor(values, device=self.device)


OPERATORS = {
    "must have 3 rows, one per source": lambda t: ops.copy_u_sum(t.g, t.ones(2, 2)),
    "must have 4 rows, one per edge": lambda t: ops.u_mul_e_max(t.g, t.ones(3), t.ones(0)),
    "one per destination": lambda t: ops.u_add_v(t.g, t.ones(3), t.ones(4)),
    "do not broadcast": lambda t: ops.u_add_e_mean(t.g, t.ones(3, 2), t.ones(4, 3)),
    "equal last dimensions": lambda t: ops.u_dot_v(t.g, t.ones(3, 2), t.ones(3, 1)),
    "one data type": lambda t: ops.u_mul_v(t.g, t.ones(3), t.ones(3).double()),
    "got torch.int64": lambda t: ops.copy_u_sum(t.g, t.ids(1, 2, 3)),
    "got 'pow'": lambda t: ops.gspmm(t.g, "pow", "sum", t.ones(3), t.ones(4)),
    "no op 'dot'": lambda t: ops.gspmm(t.g, "dot", "sum", t.ones(3), t.ones(4)),
    "got 'prod'": lambda t: ops.gspmm(t.g, "copy_lhs", "prod", t.ones(3), None),
}
OURS = {
    "must be a tensor, got list": lambda t: ops.copy_u_sum(t.g, [1.0, 2.0, 3.0]),
    "got 'x' and 'v'": lambda t: ops.gsddmm(t.g, "add", t.ones(3), t.ones(3), "x"),
    "logits must have 4 rows": lambda t: ops.edge_softmax(t.g, t.ones(2)),
    "eids holds the id 4": lambda t: ops.edge_softmax(t.g, t.ones(1), t.ids(4)),
    "a row per edge in eids": lambda t: ops.edge_softmax(t.g, t.ones(1), t.ids(1, 0)),
    "alike on all edge types": unlike_messages,
    f"adds up to {FAR}": lambda t: ops.segment_reduce(t.ids(FAR), t.ones(2)),
    "not be negative, got -1": lambda t: ops.segment_reduce(t.ids(3, -1), t.ones(2), "max"),
    "1-D tensor of integers": lambda t: ops.segment_reduce(t.ones(2), t.ones(2)),
    "reducer must be": lambda t: ops.segment_reduce(t.ids(2), t.ones(2), "prod"),
    "idx holds the id 2": lambda t: dgl.backend.scatter_add(t.ones(1), t.ids(2), 2),
    "seglen_a adds up to 3": lambda t: ops.segment_mm(t.ones(2, 2), t.ones(1, 2, 2), t.ids(3)),
    r"a must be \[N, D1\]": lambda t: ops.segment_mm(t.ones(2, 3), t.ones(1, 2, 2), t.ids(2)),
    "idx_b holds the id 1": lambda t: ops.gather_mm(t.ones(1, 9), t.ones(1, 9, 9), idx_b=t.ids(1)),
    "sources holds the id -1": lambda t: dgl.graph((t.ids(-1, 1), t.ids(0, 1))),
    "indptr must rise": lambda t: dgl.graph(("csr", ([0, FAR, 2], [0, 1], []))),
    "name each of 2 edges once": lambda t: dgl.graph(("csc", ([0, 1, 2], [0, 1], [1, 1]))),
    "u holds the id -5": lambda t: t.g.add_edges([-5], [0]),
    f"v holds the id {FAR}": lambda t: t.g.in_degrees([FAR]),
    f"edges holds the id -{FAR}": lambda t: t.g.edge_subgraph([-FAR]),
    f"nodes holds the id {FAR}": lambda t: t.g.sample_neighbors(t.ids(FAR), 2),
    "nodes holds the id -1": lambda t: dgl.sampling.sample_labors(t.g, [-1], 2),
    r"nodes\['_N'\] holds the id 3": lambda t: t.g.cpu().sample_neighbors_fused({"_N": [3]}, 2),
    "nodes holds the id 7": lambda t: dgl.sampling.select_topk(t.g.cpu(), 1, "w", [7]),
    "nodes holds the id 1000000": lambda t: t.g.cpu().select_topk(1, "w", [10**6]),
    "nodes holds the id 2000000": lambda t: t.g.sample_neighbors_biased([2 * 10**6], 1, None),
}


@pytest.mark.parametrize("strict", [False, True])
def test_bad_input_gets_dgls_error(place, strict):
    """A call that is left to DGL's kernels gets DGL's wording too."""
    with ag.patch(strict=strict):
        for message, call in (OPERATORS | OURS).items():
            is_bypassed = message in OPERATORS and (place == "cpu" or HAS_CUDA) and not strict
            with pytest.raises(dgl.DGLError, match=None if is_bypassed else message):
                call(Makers(place))
        t = Makers(place)
        assert ops.copy_u_sum(t.g, t.ones(3)).tolist() == [1, 2, 1]


def test_a_tensor_that_intercepts_its_operations_is_left_to_dgl():
    class Watched(torch.Tensor):
        @classmethod
        def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
            with torch._C._DisableTorchDispatch():
                return func(*args, **(kwargs or {}))

    g = graph()
    x = torch.ones(g.num_nodes(), 2, dtype=torch.bfloat16).as_subclass(Watched)
    with ag.patch():
        assert torch.equal(ops.copy_u_sum(g, x)[:, 0].long(), g.in_degrees())
    assert reasons() == "lhs_data is a Watched"
    with ag.patch(strict=True), pytest.raises(ag.Unsupported, match="gspmm: lhs_data is a Watched"):
        ops.copy_u_sum(g, x)

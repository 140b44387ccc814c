"""Checks of the graphs that DGL's samplers return."""

from contextlib import contextmanager

import torch

import adaptive_gnn as ag
from tests.support.patched_dgl import dgl


@contextmanager
def served(*names):
    """Patches strictly, and asserts that these samplers ran on our kernels."""
    ag.reset_report()
    with ag.patch(strict=True):
        yield
    assert set(names) <= {row["operator"] for row in ag.report().to_dict()["operators"]}


def ids(g, *values):
    return torch.tensor(values, dtype=g.idtype, device=g.device)


def _original_edges(part, etype):
    u, _, v = etype
    src, dst = part.edges(etype=etype)
    if dgl.NID in part.srcnodes[u].data:
        src, dst = part.srcnodes[u].data[dgl.NID][src], part.dstnodes[v].data[dgl.NID][dst]
    return src, dst, part.edges[etype].data[dgl.EID]


def edges_of(part):
    """Of each type: source, destination and id as in the parent, sorted."""
    return {
        etype: sorted(torch.stack(_original_edges(part, etype), 1).tolist())
        for etype in part.canonical_etypes
    }


def assert_part_of(g, part):
    """Its edges exist under their ids, and its features are those of its nodes and edges."""
    assert (part.device, part.idtype) == (g.device, g.idtype)
    assert part.canonical_etypes == g.canonical_etypes
    for etype in g.canonical_etypes:
        src, dst, eids = _original_edges(part, etype)
        assert eids.dtype == src.dtype == g.idtype
        assert all(map(torch.equal, (src, dst), (ends[eids] for ends in g.edges(etype=etype))))
        for name, values in g.edges[etype].data.items():
            assert torch.equal(part.edges[etype].data[name], values[eids])
    for ntype, frame in zip(part.ntypes, part._node_frames, strict=True):
        for name, values in g.nodes[ntype].data.items():
            assert torch.equal(frame[name], values[frame.get(dgl.NID, slice(None))])


def assert_blocks(g, seeds, blocks, fanouts=None):
    """They form a chain to the seeds, and each node has as many edges as it should."""
    seeds = seeds if isinstance(seeds, dict) else {g.ntypes[0]: seeds}
    for hop, block in reversed(list(enumerate(blocks))):
        assert block.is_block
        assert_part_of(g, block)
        sources = {ntype: block.srcnodes[ntype].data[dgl.NID] for ntype in g.ntypes}
        for ntype, nodes in sources.items():
            known = seeds.get(ntype, nodes[:0])
            assert torch.equal(block.dstnodes[ntype].data[dgl.NID], known)
            assert torch.equal(nodes[: len(known)], known) and len(nodes.unique()) == len(nodes)
        for etype in g.canonical_etypes if fanouts else ():
            degrees = g.in_degrees(etype=etype)[block.dstnodes[etype[2]].data[dgl.NID]]
            expected = degrees if fanouts[hop] < 0 else degrees.clamp(max=fanouts[hop])
            assert torch.equal(block.in_degrees(etype=etype), expected)
        seeds = sources

"""DGL's graphs into sampler programs, and their blocks out."""

import pytest
import torch

import adaptive_gnn as ag
from adaptive_gnn.sampling import ProgramSampler
from tests.support.patched_dgl import block as a_block
from tests.support.patched_dgl import dgl, fn, graph, hetero


def assert_part_of(block, g):
    for name in g.canonical_etypes:
        src, dst = (ids.long() for ids in block.edges(etype=name))
        sources, targets = block.srcnodes[name[0]].data, block.dstnodes[name[2]].data
        ids = block.edges[name].data[dgl.EID]
        ends = [side[ids.long()].tolist() for side in g.edges(etype=name)]
        assert [sources[dgl.NID][src].tolist(), targets[dgl.NID][dst].tolist()] == ends
        assert block.edges[name].data["id"].tolist() == ids.tolist()
        for data in (sources, targets):
            assert data["id"].tolist() == data[dgl.NID].tolist()


@pytest.mark.parametrize("make", [graph, hetero])
@pytest.mark.parametrize("idtype", [torch.int32, torch.int64])
def test_blocks_hold_the_graphs_edges_and_features(place, make, idtype):
    g = make().astype(idtype)
    for kind in g.ntypes:
        g.nodes[kind].data["id"] = torch.arange(g.num_nodes(kind))
    for name in g.canonical_etypes:
        g.edges[name].data["id"] = torch.arange(g.num_edges(name))
    with ag.patch():
        g, kind = g.to(place), g.canonical_etypes[0][2]
        seeds = torch.arange(4, device=place)
        (blocks,) = ProgramSampler(
            g, seeds if g.is_homogeneous else {kind: seeds}, "graphsage", [3, 3]
        )
        outer, inner = (block.to_dgl() for block in blocks)
        for block, own in zip((outer, inner), blocks, strict=True):
            assert block.is_block and block.idtype == idtype and block.device.type == place
            assert block.num_edges() == len(own.edge_ids) > 0
            assert_part_of(block, g)
        for each in g.ntypes:
            assert outer.num_dst_nodes(each) == inner.num_src_nodes(each)
        assert inner.dstnodes[kind].data[dgl.NID].tolist() == [0, 1, 2, 3]


def test_a_block_of_any_graph_aggregates_as_ours():
    edge_index, x = torch.stack(graph().edges()), torch.randn(99, 3)
    (own,) = ProgramSampler(edge_index, torch.arange(5), "ladies", [4]).sample(torch.arange(5))
    block, h = own.to_dgl(), x[own.node_ids]
    block.srcdata["h"] = h
    block.update_all(fn.u_mul_e("h", "edge_values", "m"), fn.sum("m", "h"))
    expected = ag.gspmm(own.graph(), "mul", "sum", h, own.weights)
    assert expected.any()
    torch.testing.assert_close(block.dstdata["h"], expected)


@pytest.mark.parametrize("name", [("_N", "_E", "_N"), ("user", "follows", "user")])
@pytest.mark.parametrize("form", ["csc", "csr"])
def test_one_format_and_one_named_type(place, name, form):
    g = dgl.heterograph({name: ([2, 0, 1, 2], [1, 2, 0, 0])}).formats(form)
    with ag.patch():
        seeds = torch.tensor([0], device=place)
        seeds, size = (seeds, -1) if name[0] == "_N" else (("user", seeds), {"follows": -1})
        ((own,),) = ProgramSampler(g.to(place), seeds, "graphsage", [size])
        block = own.to_dgl()
        assert block.canonical_etypes == [name]
        assert block.edata[dgl.EID].tolist() == [2, 3]
        assert block.srcdata[dgl.NID].tolist() == [0, 1, 2]


def test_a_block_is_no_input():
    with pytest.raises(ValueError, match="whole graph"):
        ProgramSampler(a_block(), torch.arange(2), "graphsage", [1])

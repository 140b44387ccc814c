"""Which of PyG's public names fail for want of a compiled extension, as stock and patched.

Each is called on a tiny input. PyG's source is searched too, for any name that has no such call.
"""

from __future__ import annotations

import argparse
import ast
import re
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
import torch_geometric
from torch_geometric import EdgeIndex, loader, nn, sampler, transforms, typing, utils
from torch_geometric.data import Data, HeteroData

import adaptive_gnn as ag
from adaptive_gnn.tools.cli.arguments import device

Calls = dict[str, Callable[[], Any]]

_NEEDS_EXTENSION = re.compile(
    r"ops\.(pyg|torch_\w+)\.|\bSparseTensor(\(|\.from_)|requires.{0,40}(pyg-lib|torch-[sc])"
)
_NODES = 24


def _points(on: torch.device) -> Calls:
    pos, x = torch.rand(_NODES, 3, device=on), torch.rand(_NODES, 4, device=on)
    z, batch = torch.full((_NODES,), 6, device=on), torch.arange(_NODES, device=on) // 12
    sizes = {"num_blocks": 1, "num_spherical": 2, "num_radial": 2, "cutoff": 0.5}

    def model(kind: Any, *args: Any, **kwargs: Any) -> Callable[[], Any]:
        return lambda: kind(*args, **kwargs).to(on)(z, pos, batch)

    return {
        "knn": lambda: nn.knn(pos, pos, 3, batch, batch),
        "knn_graph": lambda: nn.knn_graph(pos, 3, batch),
        "radius": lambda: nn.radius(pos, pos, 0.5, batch, batch),
        "radius_graph": lambda: nn.radius_graph(pos, 0.5, batch),
        "fps": lambda: nn.fps(pos, batch),
        "nearest": lambda: nn.nearest(pos, pos, batch, batch),
        "voxel_grid": lambda: nn.voxel_grid(pos, 0.5, batch),
        "knn_interpolate": lambda: nn.knn_interpolate(x, pos, pos, batch, batch),
        "DynamicEdgeConv": lambda: nn.DynamicEdgeConv(torch.nn.Linear(8, 4), 3).to(on)(x, batch),
        "GravNetConv": lambda: nn.GravNetConv(4, 4, 2, 2, 3).to(on)(x, batch),
        "XConv": lambda: nn.XConv(4, 4, 3, 2).to(on)(x, pos, batch),
        "KNNGraph": lambda: transforms.KNNGraph(3)(Data(pos=pos)),
        "RadiusGraph": lambda: transforms.RadiusGraph(0.5)(Data(pos=pos)),
        "GridSampling": lambda: transforms.GridSampling(0.5)(Data(pos=pos)),
        "SchNet": model(nn.SchNet, 8, 8, 1, 4),
        "DimeNet": model(nn.DimeNet, 8, 1, num_bilinear=2, **sizes),
        "DimeNetPlusPlus": model(
            nn.DimeNetPlusPlus, 8, 1, int_emb_size=2, basis_emb_size=2, out_emb_channels=2, **sizes
        ),
        "GNNFF": model(nn.GNNFF, 4, 4, 1, cutoff=0.5),
        "ViSNet": model(nn.ViSNet, num_heads=1, num_layers=1, hidden_channels=8, num_rbf=4),
    }


def _ring(on: torch.device) -> Data:
    nodes = torch.arange(_NODES, device=on)
    edge_index = utils.to_undirected(torch.stack([nodes, nodes.roll(1)]))
    return Data(torch.rand(_NODES, 4, device=on), edge_index)


def _graphs(on: torch.device) -> Calls:
    data = _ring(on)
    x, edges, pseudo = data.x, data.edge_index, torch.rand(data.num_edges, 2, device=on)
    offsets = torch.tensor([[0, 1, 4]], device=on)

    compressed, size = EdgeIndex(edges, sort_order="row").get_csr()[0], (_NODES, _NODES)

    def pooled() -> Any:
        return nn.PANPooling(4).to(on)(*nn.PANConv(4, 4, 2).to(on)(x, edges))

    return {
        "graclus": lambda: nn.graclus(edges),
        "SplineConv": lambda: nn.SplineConv(4, 4, 2, 3).to(on)(x, edges, pseudo),
        "PANConv": lambda: nn.PANConv(4, 4, 2).to(on)(x, edges),
        "PANPooling": pooled,
        "Node2Vec": lambda: next(iter(nn.Node2Vec(edges, 4, 3, 2).to(on).loader(batch_size=4))),
        "dropout_path": lambda: utils.dropout_path(edges),
        "RootedRWSubgraph": lambda: transforms.RootedRWSubgraph(2)(data),
        "segment": lambda: utils.segment(x, offsets),
        "SparseTensor": lambda: typing.SparseTensor.from_edge_index(edges).matmul(x),
        "Data": lambda: Data().put_edge_index(compressed, layout="csr", size=size),
        "HeteroData": lambda: HeteroData().put_edge_index(
            compressed, edge_type=("a", "to", "a"), layout="csr", size=size
        ),
        "EdgeIndex": lambda: EdgeIndex(edges).to_sparse_tensor(),
        "ToSparseTensor": lambda: nn.GCNConv(4, 4).to(on)(
            x, transforms.ToSparseTensor()(data).adj_t
        ),
    }


def _loaders(on: torch.device) -> Calls:
    data, typed = _ring(on), HeteroData()
    typed["a"].x, typed["a", "to", "a"].edge_index = data.x, data.edge_index
    seeds = sampler.NodeSamplerInput(None, torch.arange(4))
    typed_seeds = sampler.NodeSamplerInput(None, torch.arange(4), input_type="a")

    def first(name: str, *args: Any, **kwargs: Any) -> Callable[[], Any]:
        return lambda: next(iter(getattr(loader, name)(*args, batch_size=4, **kwargs)))

    def clusters() -> Any:
        return loader.ClusterData(data.cpu(), 4, log=False)

    return {
        "NeighborLoader": first("NeighborLoader", data, [2]),
        "LinkNeighborLoader": first("LinkNeighborLoader", data, [2]),
        "HGTLoader": first("HGTLoader", typed, [4], "a"),
        "ShaDowKHopSampler": first("ShaDowKHopSampler", data, 2, 2),
        "GraphSAINTSampler": first("GraphSAINTNodeSampler", data),
        "GraphSAINTEdgeSampler": first("GraphSAINTEdgeSampler", data),
        "GraphSAINTRandomWalkSampler": first("GraphSAINTRandomWalkSampler", data, walk_length=2),
        "loader.NeighborSampler": first("NeighborSampler", data.edge_index, [2]),
        "ClusterData": lambda: clusters()[0],
        "ClusterLoader": lambda: next(iter(loader.ClusterLoader(clusters(), batch_size=2))),
        "NeighborSampler": lambda: sampler.NeighborSampler(data, [2]).sample_from_nodes(seeds),
        "BidirectionalNeighborSampler": lambda: sampler.BidirectionalNeighborSampler(
            data, [2]
        ).sample_from_nodes(seeds),
        "HGTSampler": lambda: sampler.HGTSampler(typed, [4]).sample_from_nodes(typed_seeds),
    }


def calls(on: torch.device) -> Calls:
    return _points(on) | _graphs(on) | _loaders(on)


def _suspects() -> Iterator[str]:
    """The public names whose own code mentions an extension, outside ``distributed``."""
    packages = (torch_geometric, loader, nn, sampler, transforms, utils, torch_geometric.data)
    public = {id(getattr(package, name)) for package in packages for name in dir(package)}
    for name, module in sys.modules.copy().items():
        if name.startswith("torch_geometric.") and not name.startswith(typing.__name__):
            for node in ast.parse(Path(module.__file__ or "").read_bytes()).body:
                is_definition = isinstance(node, ast.FunctionDef | ast.ClassDef)
                if is_definition and id(getattr(module, node.name, None)) in public:  # type: ignore[attr-defined]
                    code = re.sub(r'(?s)""".*?"""', "", ast.unparse(node))
                    yield from [node.name] * bool(_NEEDS_EXTENSION.search(code))  # type: ignore[attr-defined]


def failure(call: Callable[[], Any]) -> str | None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            call()
        except Exception as error:  # noqa: BLE001 - it is the finding
            return f"{type(error).__name__}: {error}"
    return None


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.public_names", description=__doc__)
    parser.add_argument("--device", type=device, default="cpu")
    known = calls(parser.parse_args(argv).device)
    stock = {name: failure(call) for name, call in known.items()}
    with ag.patch():
        patched = {name: failure(call) for name, call in known.items()}
    patched |= {name: "it has no call here" for name in _suspects() if name not in known}
    for name, error in patched.items():
        print(f"{name:30}{'fails' if stock.get(name) else 'runs':7}{error or 'runs'}")
    counts = (sum(map(bool, side.values())) for side in (stock, patched))
    print("Of {} names, {} fail as stock, and {} patched.".format(len(patched), *counts))
    return int(any(patched.values()))


if __name__ == "__main__":
    sys.exit(main())

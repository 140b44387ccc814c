"""Every place at which PyG is patched."""

from __future__ import annotations

from adaptive_gnn.capture.bindings import Bindings
from adaptive_gnn.capture.recognition import Catalogue, Part
from adaptive_gnn.capture.seams import Seam

_DATA_PREPARATION = tuple(
    f"torch_geometric.{name}." for name in ("data", "datasets", "io", "loader", "transforms")
)
"""These see each graph once, so there is nothing to gain."""
_AGGREGATIONS = (
    "nn.aggr:Aggregation.__call__",
    *(f"nn.aggr:{name}Aggregation.forward" for name in ("Sum", "Mean", "Max", "Min")),
)
_STATISTICS = (
    *_AGGREGATIONS,
    *(f"nn.aggr:{name}Aggregation.forward" for name in ("Var", "Std")),
    "nn.aggr.fused:FusedAggregation.__init__",
)
_MESSAGE_PASSING = (
    *_AGGREGATIONS,
    "nn:Linear.forward",
    *(f"nn.conv/{name}.jinja" for name in ("collect", "propagate", "edge_updater")),
)
_DNA = tuple(f"nn.conv.dna_conv:{kind}.forward" for kind in ("MultiHead", "Linear"))
_LOADING = (
    *(f"loader:{kind}Loader.collate_fn" for kind in ("Node", "Link")),
    *(f"sampler:NeighborSampler.sample_from_{seeds}" for seeds in ("nodes", "edges")),
    "data:HeteroData.__copy__",
    "data.storage:BaseStorage.__copy__",
)
_SAINT = tuple(f"loader:GraphSAINT{kind}Sampler._sample_nodes" for kind in ("Node", "RandomWalk"))
_GRAPH_METHODS = ("__inc__", "__cat_dim__", "stores", "stores_as")
_COLLATING = (
    *(f"data:{kind}.{name}" for kind in ("Data", "HeteroData") for name in _GRAPH_METHODS),
    "data.storage:NodeStorage.num_nodes",
    "data.storage:EdgeStorage.size",
    "data.batch:DynamicInheritance.__call__",
)
_FETCHING = (
    "loader.dataloader:Collater.__call__",
    "data:Batch.from_data_list",
    "data:InMemoryDataset.__getitem__",
    *(f"data:{kind}.__copy__" for kind in ("Data", "HeteroData")),
    "data.storage:BaseStorage.__copy__",
)

CATALOGUE = Catalogue(
    "torch_geometric",
    "adaptive_gnn_pyg",
    {
        "scatter": Part(),
        "softmax": Part(),
        "spmm": Part(),
        "sparse_tensor": Part(),
        "loops": Part(),
        "normalisation": Part(("loops",)),
        "aggregate": Part(("scatter",), (*_AGGREGATIONS, "nn.aggr:SoftmaxAggregation.forward")),
        "statistics": Part(("scatter",), _STATISTICS),
        "gather": Part(("scatter",)),
        "splines": Part(),
        "layers.seams": Part((), _MESSAGE_PASSING),
        "layers.dna": Part((), (*_MESSAGE_PASSING, *_DNA)),
        "layers.hgt": Part((), (*_MESSAGE_PASSING, "nn:HeteroLinear.forward")),
        "search.enabling": Part(),
        "search.functions": Part(("search.enabling",)),
        "sampling.neighbor_sampler": Part(),
        "sampling.loaders": Part(("sampling.neighbor_sampler",), _LOADING),
        "sampling.hgt_sampler": Part(),
        "sampling.walks": Part(),
        "sampling.node2vec": Part((), ("nn:Node2Vec.pos_sample",)),
        "sampling.saint": Part((), _SAINT),
        "sampling.shadow": Part(),
        "sampling.clusters": Part(),
        "sampling.matrices": Part(),
        "batching.listed": Part((), _COLLATING),
        "batching.fetching": Part(("batching.listed",), _FETCHING),
        "batching.transfer": Part((), ("data.storage:BaseStorage.apply",)),
    },
)
_installed: list[Seam] = []


def bindings() -> Bindings:
    """Of the seams that are installed."""
    return Bindings(_installed, _DATA_PREPARATION)


def install() -> None:
    _installed[:] = CATALOGUE.recognised()
    bindings().switch(True)


def uninstall() -> None:
    if _installed:  # finding the bindings reads every loaded module
        bindings().switch(False)
        _installed.clear()

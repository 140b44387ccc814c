"""``nn.Node2Vec``. A model made under the patch keeps our walks afterwards."""

# TorchScript cannot read the postponed annotations of an ignored function.
import inspect
import sys
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.utils.data import DataLoader
from torch.utils.weak import WeakTensorKeyDictionary
from torch_geometric import EdgeIndex, typing
from torch_geometric.nn import Node2Vec

from adaptive_gnn.capture import seams
from adaptive_gnn.sampling import arguments
from adaptive_gnn.sampling.adjacency import Adjacency
from adaptive_gnn.sampling.derived import Derived
from adaptive_gnn.sampling.randomness import Key, make_key
from adaptive_gnn.sampling.walks import walk
from adaptive_gnn_pyg.rebinding import lent, scriptable
from adaptive_gnn_pyg.sampling import placement, workers
from adaptive_gnn_pyg.sampling.placement import HOST
from adaptive_gnn_pyg.sampling.validation import checked_edges, checked_seeds

OPERATOR = "node2vec walks"

_homes: WeakKeyDictionary[Any, torch.device] = WeakKeyDictionary()
"""Where each model's ``edge_index`` was. PyG keeps only a copy on the host."""
_prepared = WeakTensorKeyDictionary()


def _lists(rowptr: Tensor, col: Tensor, device: torch.device, reviews: bool = False) -> Adjacency:
    """Both arrays are the model's own copies, so large ones are read only when an epoch begins."""
    derived = _prepared.setdefault(col, Derived[Adjacency]())
    kept: dict[torch.device, Adjacency] = derived.current((rowptr, col), lambda _: reviews)
    if device not in kept:
        arrays = rowptr.to(device, col.dtype), col.to(device)
        kept.setdefault(device, Adjacency.from_compressed(*arrays))
    return kept[device]


def _walk(lists: Adjacency, starts: Tensor, length: int, p: float, q: float, key: Key) -> Tensor:
    return walk(lists, starts, length, key, p=p, q=q, reverse_test=True, dead_end="stay").nodes


@torch.jit.ignore
def _serve(rowptr: Tensor, col: Tensor, seed: Tensor, length: int, p: float, q: float) -> Tensor:
    lists = _lists(rowptr, col, seed.device)
    starts = checked_seeds(seed, lists.num_rows, "batch")
    placement.count(OPERATOR, seed.device)
    return _walk(lists, starts, length, p, q, make_key()).to(seed.dtype)


def random_walk(
    rowptr: Tensor, col: Tensor, seed: Tensor, length: int, p: float, q: float
) -> Tensor:
    """Walks on the device of ``seed``. TorchScript compiles this and calls back into Python."""
    return _serve(rowptr, col, seed, length, p, q)


def initialise(original: Callable[..., Any], self: Any, *args: Any, **kwargs: Any) -> None:
    call = inspect.signature(original).bind(self, *args, **kwargs)
    call.apply_defaults()
    options = call.arguments
    edges, size = options["edge_index"], options["num_nodes"]
    if size is None and isinstance(edges, EdgeIndex):
        size = max(edges.get_sparse_size())
    # PyG sorts by `source * num_nodes + target` in the type of the ids, where int32 overflows.
    edges = checked_edges(edges, (size, size)).long()
    p, q = arguments.node2vec(options["p"], options["q"])
    options.update(edge_index=edges, num_nodes=size, p=1.0, q=1.0)
    if placement.leaves_to(typing.WITH_PYG_LIB and p == q == 1, placement.place_for(edges.device)):
        # Not raised, since stock code must get the widened ids too.
        seams.count(placement.left_to("pyg-lib", "Node2Vec"), "Node2Vec")
        return original(*call.args, **call.kwargs)
    with (
        lent(sys.modules[Node2Vec.__module__], WITH_PYG_LIB=True),
        lent(torch.ops.pyg, random_walk=random_walk),
    ):
        original(*call.args, **call.kwargs)
    self.p, self.q, _homes[self] = p, q, edges.device


class WalkLoader(DataLoader):
    """Its ``collate_fn`` is a model's ``sample``."""

    def _get_iterator(self) -> Any:
        sample: Any = self.collate_fn
        model = getattr(sample, "__self__", None)
        if not isinstance(model, Node2Vec):
            return super()._get_iterator()
        place = placement.place_for(_homes.get(model, HOST))
        place.note_obstacle("Node2Vec")
        lists = _lists(model.rowptr, model.col, place.device, reviews=True)
        if not place.on_host:

            def on_gpu(batch: list[int]) -> Any:
                return sample(placement.moved(torch.tensor(batch, device=HOST), place.device))

            return workers.without_workers(self, collate_fn=on_gpu)

        def warm_up(_: Any) -> None:
            first = torch.zeros(min(model.num_nodes, 1), dtype=torch.int64, device=HOST)
            _walk(lists, first, 1, model.p, model.q, Key(0))

        return workers.on_host(DataLoader._get_iterator, self, OPERATOR, warm_up)


def loader(original: Callable[..., Any], self: Any, **kwargs: Any) -> DataLoader:
    if self.random_walk_fn is not random_walk:
        return original(self, **kwargs)
    nodes: Any = range(self.num_nodes)
    return WalkLoader(nodes, collate_fn=self.sample, **kwargs)


SEAMS = (scriptable(Node2Vec, "__init__", initialise), scriptable(Node2Vec, "loader", loader))

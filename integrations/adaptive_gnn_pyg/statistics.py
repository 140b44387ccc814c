"""The aggregations that reduce their input several times, which become one pass over it."""

from __future__ import annotations

from typing import Any

from torch import Tensor
from torch_geometric.nn.aggr import (
    Aggregation,
    MultiAggregation,
    StdAggregation,
    VarAggregation,
)
from torch_geometric.nn.aggr.fused import FusedAggregation

from adaptive_gnn.capture import reduction
from adaptive_gnn.capture.lazy import cost, together
from adaptive_gnn.capture.lazy import tensor as lazy
from adaptive_gnn.capture.lazy.compounds import Joined
from adaptive_gnn.capture.lazy.message import Message
from adaptive_gnn.capture.ownership import has_module_hooks, home, runs_own
from adaptive_gnn.capture.seams import Declined
from adaptive_gnn.device import scope
from adaptive_gnn.layers.statistics import Statistic, derive, reducer_for
from adaptive_gnn.planning import policy
from adaptive_gnn_pyg import hooks, stock
from adaptive_gnn_pyg.indices import unwrap
from adaptive_gnn_pyg.layers.unobserved import plain_reducer
from adaptive_gnn_pyg.rebinding import scriptable

_FUSED = {
    f"{name}Aggregation": name.lower() for name in ("Sum", "Mean", "Max", "Min", "Var", "Std")
}


def _is_served(x: Any, index: Any, dim_size: Any) -> bool:
    """A plain tensor is, where ``scatter`` would take it whatever its history."""
    if not isinstance(dim_size, int) or not isinstance(index, Tensor):
        return False
    if type(x) is Tensor:
        return policy.is_large(x, index.numel(), x.numel())
    return type(x) is lazy.Lazy


def _in_one_pass(
    wanted: tuple[Statistic, ...], x: Any, index: Any, dim_size: int, dim: int
) -> list[Tensor]:
    """It declines without a reason, since stock code goes on to ``scatter``."""
    reduce, value, index = reducer_for(wanted), reduction.pending(x, dim), unwrap(index)
    if reduce is None or not (type(value) in (Message, Joined) or type(x) is Tensor):
        raise Declined
    if scope.padded():  # the results would lie one after the other, with padding between them
        raise Declined
    try:
        count = reduction.rows_to_reduce(x, index, dim, value, dim_size)
        dst = reduction.end_of_index(index, dim_size, count)
    except Declined:
        raise Declined from None
    if (ties := stock.ties_of(reduce.members[0], index)) is None:
        raise Declined
    message: Any = reduction.message_for("scatter", x, dim, value, dst)
    return derive(wanted, reduce, together.aggregate(message, dst, reduce, ties))


def _scatters(module: Any, ptr: Any) -> bool:
    """Whether its ``reduce`` is PyG's, and goes by the index."""
    return home(module.reduce) == Aggregation.__module__ and (
        ptr is None or not module._deterministic
    )


def _statistic(module: Any, ptr: Any) -> Statistic | None:
    """That of a module whose call nobody would miss."""
    if reduce := plain_reducer(module):
        return Statistic(reduce.name) if _scatters(module, ptr) else None
    name = "var"
    if runs_own(module, StdAggregation, "forward") and not has_module_hooks(module):
        name, module = "std", module.var_aggr
    if not runs_own(module, VarAggregation, "forward") or has_module_hooks(module):
        return None
    return Statistic(name, bool(module.semi_grad)) if _scatters(module, ptr) else None


def _store_if_cheaper(x: Any) -> None:
    """For an input that takes more than one pass."""
    message = lazy.pending(x)
    if type(message) is Message and cost.is_costly_to_repeat(message):
        lazy.contents(x, "several reductions")


def _variance(
    _: Any,
    module: Any,
    x: Any,
    index: Any = None,
    ptr: Any = None,
    dim_size: Any = None,
    dim: int = -2,
) -> Tensor:
    if not (_is_served(x, index, dim_size) and _scatters(module, ptr)):
        raise Declined
    return _in_one_pass((Statistic("var", bool(module.semi_grad)),), x, index, dim_size, dim)[0]


def _fused(
    _: Any,
    module: Any,
    x: Any,
    index: Any = None,
    ptr: Any = None,
    dim_size: Any = None,
    dim: int = -2,
) -> list[Tensor]:
    if not (
        _is_served(x, index, dim_size)
        and type(module) is FusedAggregation
        and x.dim() == 2
        and dim in (0, -2)
        and _FUSED.keys() >= set(module.aggr_names)
    ):
        raise Declined
    wanted = [Statistic(_FUSED[name], bool(module.semi_grad)) for name in module.aggr_names]
    return _in_one_pass(tuple(wanted), x, index, dim_size, dim)


def _multi(
    _: Any,
    module: Any,
    x: Any,
    index: Any = None,
    ptr: Any = None,
    dim_size: Any = None,
    dim: int = -2,
) -> Tensor:
    if not _is_served(x, index, dim_size):
        raise Declined
    parts = [(part, _statistic(part, ptr)) for part in module.aggrs]
    others = [part for part, statistic in parts if statistic is None]
    if others:
        _store_if_cheaper(x)
    # Stock code gives two dimensions to `FusedAggregation`. Users' code may edit the input.
    if x.dim() == 2 or any(map(hooks.runs_users_code, others)):
        raise Declined
    wanted = tuple([statistic for _, statistic in parts if statistic])
    results = iter(_in_one_pass(wanted, x, index, dim_size, dim))
    outs = [next(results) if known else part(x, index, ptr, dim_size, dim) for part, known in parts]
    out: Tensor = module.combine(outs)
    return out


SEAMS = (
    scriptable(VarAggregation, "forward", _variance),
    scriptable(FusedAggregation, "forward", _fused),
    scriptable(MultiAggregation, "forward", _multi),
)

"""What a back end makes of an operator on a graph."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

from adaptive_gnn.device import devices
from adaptive_gnn.device.timing import Timing
from adaptive_gnn.ir.lowering import align
from adaptive_gnn.ir.operator import Operator, Shape
from cupy_kernels.computation import LEAVES, TOTAL, Expr
from cupy_kernels.schedule import Schedule
from cupy_kernels.source import Source

Constants = tuple[float, ...]
Result = tuple[Tensor, Tensor | None]
"""The output, and what max and min recorded about ties."""


def result_shapes(op: Operator, rows: int) -> tuple[Shape, Shape]:
    """Those of a ``Result``."""
    return (op.reduce.results * rows, *op.out_shape), (op.reduce.extremes * rows, *op.out_shape)


class Plan:
    """Holds the graph's arrays but not the graph, so that dropping a graph frees it at once."""

    label: Any
    """For the report: the operator, the schedule and, unless a rule did, who chose that."""
    contest: Any = None
    """While other schedules are still to be timed against this one."""
    timing: Timing | None = None
    """For a plan that serves one call."""
    is_provisional = False
    """Whether it spares a new graph some preparation, and is to be replaced if that comes back."""

    def run(self, tensors: Sequence[Tensor], constants: Constants) -> Result:
        raise NotImplementedError

    @property
    def launching(self) -> Plan:
        """The part of it that launches the kernel."""
        return self

    def sources(self) -> Callable[[Schedule], Source]:
        """The kernel that its last call would have needed under another schedule."""
        raise NotImplementedError


class Fed(Plan):
    """Gives another plan its operands, of which some are factors that the graph supplies."""

    def __init__(self, inner: Plan, reads: Sequence[Any], scale: Tensor | None) -> None:
        """A read is a position or a factor. ``scale`` multiplies the rows of the first tensor."""
        self._inner, self._reads, self.label = inner, reads, inner.label
        self._scale = None if scale is None else scale.unsqueeze(1)
        self.contest = inner.contest

    @property
    def launching(self) -> Plan:
        return self._inner.launching

    def run(self, tensors: Sequence[Tensor], constants: Constants) -> Result:
        if self._scale is not None:
            devices.current_stream(self._scale.get_device())  # another may have built the factors
            tensors = (tensors[0] * self._scale, *tensors[1:])
        operands = [tensors[read] if type(read) is int else read for read in self._reads]
        return self._inner.run(operands, constants)


class Finished(Plan):
    """Has PyTorch do an operator's finish, in place, for a back end whose kernels do not."""

    def __init__(self, op: Operator, inner: Plan, reads: Sequence[int]) -> None:
        """``inner`` runs the reduction alone, on the operands that it ``reads``."""
        self._op, self._inner, self._reads, self.label = op, inner, reads, inner.label

    def run(self, tensors: Sequence[Tensor], constants: Constants) -> Result:
        total, ties = self._inner.run([tensors[i] for i in self._reads], constants)
        rows = [
            tensor if side == "g" or shape else align(tensor, len(self._op.shape))
            for tensor, (side, shape, _) in zip(tensors, self._op.operands, strict=True)
        ]
        return _finish(self._op.finish, total, rows), ties


def _value(node: Expr, rows: Sequence[Tensor]) -> Any:
    if node[0] in LEAVES:
        return rows[node[1]] if node[0] == "load" else node[1]
    return getattr(operator, node[0])(_value(node[1], rows), _value(node[2], rows))


def _finish(node: Expr, total: Tensor, rows: Sequence[Tensor]) -> Tensor:
    if node == TOTAL:
        return total
    name, left, right = node
    out = _finish(left, total, rows)
    if name == "mul":
        return out.mul_(_value(right, rows))
    if right[0] == "mul":
        return out.addcmul_(_value(right[1], rows), _value(right[2], rows))
    return out.add_(_value(right, rows))

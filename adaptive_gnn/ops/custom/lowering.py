"""What Inductor's program runs in the place of a custom op."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from torch._inductor.ir import ExternKernel
from torch._inductor.lowering import fallback_handler, register_lowering
from torch._inductor.virtualized import V


def register(op: Any, run: Callable[..., Any]) -> None:
    """The program calls ``run`` itself. Autograd is off there, and the dispatcher would convert
    every argument twice each way to find that out."""
    call, op.directly = fallback_handler(op), run

    def lower(*arguments: Any) -> Any:
        graph, known = V.graph, len(V.graph.operations)
        results = call(*arguments)
        for kernel in () if graph.cpp_wrapper else graph.operations[known:]:
            if isinstance(kernel, ExternKernel) and kernel.op_overload is op:
                kernel.python_kernel_name = f"torch.ops.{op}.directly"
        return results

    register_lowering(op, type_promotion_kind=None)(lower)

"""What Inductor's program runs in the place of a custom op."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from torch._inductor.ir import ExternKernel
from torch._inductor.lowering import fallback_handler, register_lowering
from torch._inductor.virtualized import V

from adaptive_gnn.ops.custom import provenance


def register(op: Any, run: Callable[..., Any]) -> None:
    """The program calls ``run`` itself. Autograd is off there, and the dispatcher would convert
    every argument twice each way to find that out."""
    call, op.directly = fallback_handler(op), run

    def lower(index: Any, sizes: Any, form: str, _: str, *rest: Any) -> Any:
        graph, known = V.graph, len(V.graph.operations)
        origin = provenance.origin_of(graph.current_node.all_input_nodes[0])
        results = call(index, sizes, form, origin, *rest)
        for kernel in () if graph.cpp_wrapper else graph.operations[known:]:
            if isinstance(kernel, ExternKernel) and kernel.op_overload is op:
                kernel.python_kernel_name = f"torch.ops.{op}.directly"
        return results

    register_lowering(op, type_promotion_kind=None)(lower)

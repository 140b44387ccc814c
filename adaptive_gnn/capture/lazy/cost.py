"""When recomputing a message costs the CPU more than storing it.

Each operand's gradient, and each reduction, evaluates the whole expression again.
"""

from __future__ import annotations

from functools import lru_cache

from adaptive_gnn import reporting
from adaptive_gnn.capture.lazy.message import Message
from adaptive_gnn.planning import policy
from cupy_kernels.computation import Expr
from cupy_kernels.definitions import TRANSCENDENTAL, steps


@lru_cache(maxsize=1024)
def _calls(expr: Expr) -> int:
    return sum(name in TRANSCENDENTAL for name in steps(expr))


def _gradients(message: Message) -> int:
    """The passes of backward on the CPU. Strict mode fuses whatever it costs."""
    if reporting.strict or not message.terms[0].tensor.is_cpu:
        return 0
    return sum(term.tensor.requires_grad for term in message.terms)


def is_too_long(message: Message) -> bool:
    return policy.is_too_long(_calls(message.expr), message.width, _gradients(message))


def is_costly_to_repeat(message: Message) -> bool:
    return policy.is_costly_to_repeat(_calls(message.expr), _gradients(message))

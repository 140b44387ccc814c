"""Our operators as ``torch.library`` custom ops, imported when a program is first compiled.

A call is described in full by its arguments, so it means the same in every process.
"""

from adaptive_gnn.ops.custom import attention, convolution, snapshot
from adaptive_gnn.ops.custom.edges import Recorded, spell
from adaptive_gnn.ops.custom.operator import apply
from adaptive_gnn.ops.custom.softmax import softmax

__all__ = ["Recorded", "apply", "attention", "convolution", "snapshot", "softmax", "spell"]

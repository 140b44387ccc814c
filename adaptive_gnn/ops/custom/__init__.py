"""Our operators as ``torch.library`` custom ops, imported when a program is first compiled.

A call is described in full by its arguments, so it means the same in every process.
"""

from adaptive_gnn.ops.custom.attention import attend
from adaptive_gnn.ops.custom.convolution import convolve
from adaptive_gnn.ops.custom.edges import Edges
from adaptive_gnn.ops.custom.operator import COPY, apply
from adaptive_gnn.ops.custom.softmax import softmax

__all__ = ["COPY", "Edges", "apply", "attend", "convolve", "softmax"]

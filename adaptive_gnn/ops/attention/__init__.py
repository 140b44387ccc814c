"""Scores, their softmax over each destination's edges and the weighted sum, as one operator."""

from adaptive_gnn.ops.attention.dropout import draw_keep
from adaptive_gnn.ops.attention.projection import project
from adaptive_gnn.ops.attention.running import Operands, attend, backward, forward, separate

__all__ = ["Operands", "attend", "backward", "draw_keep", "forward", "project", "separate"]

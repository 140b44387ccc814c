"""Per-edge tensors that record element-wise arithmetic, so that one kernel can do all of it."""

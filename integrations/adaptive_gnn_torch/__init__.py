"""The integration of plain PyTorch, which ``adaptive_gnn.patch()`` loads. Nothing is public."""

"""``adaptive_gnn.replay``. Start reading at ``step.py``."""

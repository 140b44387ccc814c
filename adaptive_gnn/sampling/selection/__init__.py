"""Chooses a sampling method with trees that were trained on GPU timings."""

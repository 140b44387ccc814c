"""Decides how an operator runs: every threshold, the selector, and the plans."""

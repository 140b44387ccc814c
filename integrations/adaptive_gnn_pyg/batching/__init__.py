"""Batches of small graphs: fetching them, collating them, and moving them to a GPU."""

"""Samplers written as Python functions over the adjacency matrix: tracing, passes and running."""

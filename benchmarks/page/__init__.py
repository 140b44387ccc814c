"""Draws the generated parts of docs/performance.md, and its plots, from the results files."""

"""Reads edges and node values from arrays and files, a small piece at a time."""

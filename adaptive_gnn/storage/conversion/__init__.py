"""Turns a graph into a store, in memory that grows with its nodes but not with its edges."""

"""Layers that run all their edge types at once.

A *target* is the sum of some edge types' results, such as all that end in one node type. In
GraphSAGE and its kin, one sum over the joined edges gives each of its nodes a row with a *slot* for
each edge type, and one for the node's own features. One product with the matrices side by side then
gives the target. Features of different widths cannot share a sum, so a target has a *block* of
slots for each width, and the blocks of one width make a *sheet*.

Each target is a step of its own for autograd, which thus reaches just what it does in stock code.
"""

"""What ``import torch_scatter`` and its kin give under the patch, where they are missing.

Each package imports all of its modules, which get their public names at that moment.
"""

"""Training on graphs that are larger than memory.

The names in ``__all__`` are the public interface. Every submodule is private.
"""

from adaptive_gnn.storage.conversion.api import convert
from adaptive_gnn.storage.errors import StoreError
from adaptive_gnn.storage.loader import BlockLoader
from adaptive_gnn.storage.store import Store, open

__all__ = ["BlockLoader", "Store", "StoreError", "convert", "open"]

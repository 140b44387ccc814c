"""PyG's layers served whole, without ``propagate``, where nothing could tell.

The same code runs eagerly and is traced by ``torch.compile``, for which each test becomes a guard.
A function gives the layer's result, or None, having changed nothing that the layer's own
``forward`` would not. It raises no ``Declined``: the compiler cannot end a graph in a ``try``.
"""

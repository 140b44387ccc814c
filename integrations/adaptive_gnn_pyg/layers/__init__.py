"""PyG's simple layers served whole, without ``propagate``, where nothing could tell."""

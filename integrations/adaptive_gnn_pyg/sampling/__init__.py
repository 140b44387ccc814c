"""PyG's loaders and samplers on our kernels, with none of its compiled extensions."""

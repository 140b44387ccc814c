"""DGL's samplers and its ``DataLoader``, on our sampling kernels."""

"""What the compiled library behind ``dgl.sparse`` does, for a PyTorch on which it does not load."""

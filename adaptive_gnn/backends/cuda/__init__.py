"""Plans that run on the CUDA kernels. PyTorch owns the memory and the stream."""

"""Run an operator on a layout of a graph: by CUDA kernels, CPU kernels or plain PyTorch."""

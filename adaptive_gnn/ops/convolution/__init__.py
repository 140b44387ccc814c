"""The whole sparse part of a simple layer, as one autograd node and one launch each way."""

from adaptive_gnn.ops.convolution.autograd import convolve, fork

__all__ = ["convolve", "fork"]

"""A step of autograd that gives its input None for a gradient."""

import torch


class Stop(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, grad):
        return None


def gradients_after_stop(out, leaves):
    return list(torch.autograd.grad(Stop.apply(out).sum(), leaves, allow_unused=True))

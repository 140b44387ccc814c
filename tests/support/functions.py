"""Every element-wise function that a message may use."""

import torch
import torch.nn.functional as F

UNARY = {
    **{
        name: getattr(torch, name)
        for name in [
            "abs",
            "exp",
            "expm1",
            "log",
            "log1p",
            "sqrt",
            "rsqrt",
            "reciprocal",
            "sigmoid",
            "tanh",
            "sin",
            "cos",
            "erf",
        ]
    },
    **{
        name: getattr(F, name)
        for name in [
            "relu",
            "gelu",
            "silu",
            "mish",
            "logsigmoid",
            "softplus",
            "elu",
            "selu",
            "hardtanh",
            "relu6",
        ]
    },
    "gelu by tanh": lambda x: F.gelu(x, approximate="tanh"),
    "steep softplus": torch.nn.Softplus(2, 1),
    "elu by 0.5": torch.nn.ELU(0.5),
    "celu": torch.nn.CELU(2.0),
    "square": torch.square,
    **{
        f"power {c}": lambda x, c=c: x**c for c in (-3, -2, -1, -0.5, 0.5, 1, 3, 4, 1.5, -2.5, 5, 6)
    },
    "clamp": lambda x: x.clamp(-0.1, 0.1),
    "crossed clamp": lambda x: torch.clip(x, min=1, max=-1),
    "clamp from below": lambda x: x.clamp(min=0),
    "clamp from above": lambda x: x.clamp_max(0.3),
}
BINARY = {
    "maximum": torch.maximum,
    "minimum": lambda a, b: a.min(b),
    "lower bound": lambda a, b: a.clamp(min=b),
    "upper bound": lambda a, b: torch.clamp_max(a, b),
}

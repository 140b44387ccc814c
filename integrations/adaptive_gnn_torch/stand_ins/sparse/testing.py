"""What the tests of the original, and of packages built on it, loop over."""

from __future__ import annotations

from typing import Any

import torch

from adaptive_gnn_torch.stand_ins.sparse.reduce import REDUCTIONS

reductions = list(REDUCTIONS)
grad_dtypes = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
dtypes = [*grad_dtypes, torch.int32, torch.int64]
devices = [torch.device(name) for name in ("cpu", "cuda:0")[: 1 + (torch.cuda.device_count() > 0)]]


def tensor(x: Any, dtype: torch.dtype, device: torch.device) -> torch.Tensor | None:
    return x if x is None else torch.tensor(x, dtype=dtype, device=device)

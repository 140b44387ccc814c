"""Tells ``torch.compile``, whose program runs in this process, from tracers that export one."""

from __future__ import annotations

import torch

_is_exporting = getattr(torch.compiler, "is_exporting", lambda: True)


def takes_custom_ops() -> bool:
    return torch.compiler.is_dynamo_compiling() and not _is_exporting()

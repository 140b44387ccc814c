"""Finds the hooks, and other code of users, that change how messages may be treated."""

from __future__ import annotations

from typing import Any

from adaptive_gnn.capture.ownership import has_module_hooks

_LIBRARIES = ("torch.nn.", "torch_geometric.")


def _has_hooks_inside(module: Any, aggregates: bool) -> bool:
    """A module with parameters of its own computes a lazy input anyway, unless it aggregates."""
    for name, child in module._modules.items():
        if child is not None:
            inside = aggregates or name == "aggr_module"
            if (inside or not child._parameters) and has_module_hooks(child):
                return True
            if child._modules and _has_hooks_inside(child, inside):
                return True
    return False


def sees_messages(layer: Any) -> bool:
    """Such a hook may keep the messages, or ask for their gradient."""
    return bool(
        layer._message_forward_pre_hooks
        or layer._message_forward_hooks
        or layer._aggregate_forward_pre_hooks
        or layer._aggregate_forward_hooks
        or layer._edge_update_forward_pre_hooks
        or layer._edge_update_forward_hooks
        or _has_hooks_inside(layer, False)
    )


def runs_users_code(module: Any) -> bool:
    """Whether any part of it is not PyTorch's or PyG's own, or is watched by a hook."""
    if not type(module).__module__.startswith(_LIBRARIES) or has_module_hooks(module):
        return True
    for function in filter(callable, vars(module).values()):
        if not str(getattr(function, "__module__", "")).startswith(_LIBRARIES):
            return True
    return any(runs_users_code(child) for child in module._modules.values() if child is not None)

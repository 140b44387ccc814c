"""Finds the hooks that change how messages may be treated."""

from __future__ import annotations

from typing import Any

from adaptive_gnn.module_hooks import has_module_hooks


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

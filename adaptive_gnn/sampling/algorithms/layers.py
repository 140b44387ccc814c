"""The built-in sampler programs. Each samples one layer."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

Traced = Any

_TINY = 1e-37


def graphsage(A: Traced, frontier: Traced, fanout: int) -> Traced:
    """Hamilton et al., 2017: uniform draws without replacement."""
    return A[:, frontier].select_neighbors(fanout)


def graphsage_weighted(A: Traced, frontier: Traced, fanout: int) -> Traced:
    sub = A[:, frontier]
    return sub.select_neighbors(fanout, probs=sub)


def labor(A: Traced, frontier: Traced, fanout: int) -> Traced:
    """LABOR-0 of Balin and Çatalyürek, 2023, with each edge of a destination equally likely."""
    sub = A[:, frontier]
    if fanout < 0:
        return sub
    chances = (fanout / sub.count("dst")).clamp(max=1)
    return sub[sub.random("src") < chances] / chances


def fastgcn(A: Traced, frontier: Traced, size: int) -> Traced:
    """Chen et al., 2018: independent draws from all nodes, whatever the frontier."""
    picked = A[:, frontier].select_layer(size, (A**2).sum("src"), replace=True, among="graph")
    return picked * picked.importance()


def ladies_unbiased(A: Traced, frontier: Traced, size: int) -> Traced:
    sub = A[:, frontier]
    picked = sub.select_layer(size, (sub**2).sum("src"))
    return picked * picked.importance()


def ladies(A: Traced, frontier: Traced, size: int) -> Traced:
    """Zou et al., 2019. The weights of each destination sum to 1, which biases them."""
    sub = A[:, frontier]
    scores = (sub**2).sum("src")
    picked = sub.select_layer(size, scores) / scores
    return picked / picked.sum("dst").clamp(min=_TINY)


def as_gcn(A: Traced, frontier: Traced, size: int, *, x: Traced, w: Traced) -> Traced:
    """Huang et al., 2018. ``x`` is ``[nodes, features]``, and ``w`` is ``[features]``."""
    sub = A[:, frontier]
    reach = (sub / sub.sum("dst").clamp(min=_TINY)).sum("src")
    picked = sub.select_layer(size, reach * (sub.src(x) @ w).abs(), replace=True)
    return picked * picked.importance()


def pass_(A: Traced, frontier: Traced, fanout: int, *, x: Traced, w: Traced, a: Traced) -> Traced:
    """Yoon et al., 2021. ``w`` is ``[features, hidden]``, and ``a`` holds two logits.

    The weights are the probabilities of the draws, for the policy gradient.
    """
    sub, mix = A[:, frontier], a.softmax(0)
    similarity = (sub.src(x) @ w).dot(sub.dst(x) @ w)
    scores = (mix[0] * similarity + mix[1] / sub.count("dst").clamp(min=1)).relu() + 1e-9
    policy = scores / scores.sum("dst")
    return policy.select_neighbors(fanout, probs=policy, replace=True)


PROGRAMS: dict[str, Callable[..., Traced]] = {
    "graphsage": graphsage,
    "graphsage-weighted": graphsage_weighted,
    "labor": labor,
    "fastgcn": fastgcn,
    "ladies": ladies,
    "ladies-unbiased": ladies_unbiased,
    "as-gcn": as_gcn,
    "pass": pass_,
}

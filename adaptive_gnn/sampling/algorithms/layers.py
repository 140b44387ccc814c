"""The built-in sampler programs. Each samples one layer."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

Traced = Any

_FLOOR = 1e-9
"""Added to learned scores, so that there is something to draw where all of them are 0."""
_HGT_NEIGHBORS = 50
"""torch-sparse looks at no more edges of one type at a node."""


def _divisor(total: Traced) -> Traced:
    """A total of 0 has only terms of 0, which stay so."""
    return total.where(total > 0, 1)


def _relative(A: Traced) -> Traced:
    """With a largest weight of 1, so that squares neither overflow nor all vanish."""
    return A / _divisor(A.max("layer"))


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
    degrees = sub.count("dst").clamp(min=fanout)
    return sub[sub.random("src") * degrees < fanout] * degrees / fanout


def fastgcn(A: Traced, frontier: Traced, size: int) -> Traced:
    """Chen et al., 2018, as in their code: neighbours by their norms in the whole graph."""
    picked = A[:, frontier].select_layer(size, (_relative(A) ** 2).sum("src").sqrt())
    return picked * picked.importance()


def fastgcn_paper(A: Traced, frontier: Traced, size: int) -> Traced:
    """Independent draws from all nodes by their squared norms, whatever the frontier."""
    scores = (_relative(A) ** 2).sum("src")
    picked = A[:, frontier].select_layer(size, scores, replace=True, among="graph")
    return picked * picked.importance()


def ladies_unbiased(A: Traced, frontier: Traced, size: int) -> Traced:
    sub, scores = A[:, frontier], (_relative(A)[:, frontier] ** 2).sum("src")
    picked = sub.select_layer(size, scores, keep_seeds=True)
    return picked * picked.importance()


def ladies(A: Traced, frontier: Traced, size: int) -> Traced:
    """Zou et al., 2019. The weights of each destination sum to 1, which biases them.

    The seeds are sources in every layer, so with self-loops none is left without an edge.
    """
    sub = _relative(A)[:, frontier]
    scores = (sub**2).sum("src")
    picked = sub.select_layer(size, scores, keep_seeds=True) / _divisor(scores)
    return picked / _divisor(picked.sum("dst"))


def as_gcn(
    A: Traced, frontier: Traced, size: int, *, x: Traced, w: Traced, w_dst: Traced = None
) -> Traced:
    """Huang et al., 2018. ``x`` is ``[nodes, features]``, and ``w`` is ``[features]``.

    With ``h = x[u] @ w``, the paper's score is ``Σᵥ p(u | v) · |h|``. With ``w_dst``, it is that of
    the authors' code: ``√Σᵥ A[u, v]² · (relu(h + Σᵥ x[v] @ w_dst) + 1) · (relu(h) + 1)``.
    """
    sub = A[:, frontier]
    own = sub.src(x) @ w
    if w_dst is None:
        scores = (sub / _divisor(sub.sum("dst"))).sum("src") * (own.abs() + _FLOOR)
    else:
        attention = (own + (sub.dst(x) @ w_dst).sum("layer")).relu() + 1
        scores = (_relative(A)[:, frontier] ** 2).sum("src").sqrt() * attention * (own.relu() + 1)
    picked = sub.select_layer(size, scores, replace=True)
    return picked * picked.importance()


def pass_(
    A: Traced, frontier: Traced, fanout: int, *, x: Traced, w: Traced, a: Traced, w2: Traced = None
) -> Traced:
    """Yoon et al., 2021. ``w`` is ``[features, hidden]``; the authors' code adds the head ``w2``.

    The score mixes each head's ``(x[u] @ w) · (x[v] @ w)`` and, last, ``1 / degree``, by the logits
    ``a``. The weights are the probabilities of the draws, for the policy gradient.
    """
    sub, mix, heads = A[:, frontier], a.softmax(0), [w] if w2 is None else [w, w2]
    scores = mix[len(heads)] / sub.count("dst").clamp(min=1)
    for number, head in enumerate(heads):
        scores = scores + mix[number] * (sub.src(x) @ head).dot(sub.dst(x) @ head)
    scores = scores.relu() + _FLOOR
    policy = scores / scores.sum("dst")
    return policy.select_neighbors(fanout, probs=policy, replace=True)


def hgt(A: Traced, frontier: Traced, size: int | dict[str, int]) -> Traced:
    """Hu et al., 2020, as in torch-sparse: ``size`` new nodes of each type, by squared budget.

    Each node so far shares a budget of 1 for each type of edge among its neighbours. A last layer
    with the size 0 holds the edges among all nodes, which are the paper's mini-batch.
    """
    sub = A[:, frontier].select_neighbors(_HGT_NEIGHBORS, by_type=True, once=size != 0)
    if size == 0:
        return sub[sub.in_frontier()]
    budget = (1 / sub.count("relation").double()).sum("src")
    return sub.select_layer(size, budget.square() * ~sub.in_frontier(), by_type=True)


PROGRAMS: dict[str, Callable[..., Traced]] = {
    "graphsage": graphsage,
    "graphsage-weighted": graphsage_weighted,
    "labor": labor,
    "fastgcn": fastgcn,
    "fastgcn-paper": fastgcn_paper,
    "ladies": ladies,
    "ladies-unbiased": ladies_unbiased,
    "as-gcn": as_gcn,
    "pass": pass_,
    "hgt": hgt,
}

"""A plan as text."""

from __future__ import annotations

from typing import Any

from torch.fx import Node

from adaptive_gnn.sampling.programs import compute, finalising, nodes, ordered, relations, select
from adaptive_gnn.sampling.programs.plan import Plan

_TEXTS: dict[Any, str] = {
    compute.dense: "{0}({1})",
    compute.ones: "1 per {1} of {0}",
    compute.given: "{2}, per {1} of {0}",
    compute.read: "{2} at each {1} of {0}",
    compute.restrict: "{2} at each {1} of {0}",
    compute.random: "a random number per {1} of {0}",
    compute.carried: "the input {2} of each {1} of {0}",
    compute.in_frontier: "whether each {1} of {0} is in the frontier",
    compute.apply: "{2}({4}) per {1} of {0}",
    compute.reduce: "{2}({3}) per {1} of {0}",
    compute.aggregate: "{2}({3}({5})) per {1} of {0} [gspmm]",
    compute.sum_columns: "sum({2}) per {1} of {0} [fused with the extraction]",
    select.extract: "{0}[:, {1}] [{2}]",
    select.keep_edges: "the edges of {0} where {1}",
    select.prepare: "sampling tables of {1}",
    select.pick_edges: "{2} edges per dst of {0}, probs={1}, replace={3} [{6}]",
    select.pick_in_place: "{2} edges per dst of {0}, probs={1}, replace={3} "
    "[{6}; fused with the extraction]",
    select.fill_urn: "sampling tables of {1}",
    select.draw_from_urn: "{3} sources for {0}, probs={1}, replace=True [inverse]",
    select.draw_by_race: "{3} sources for {0}, probs={1}, replace=False [reservoir]",
    select.add_seeds: "{1} and the {2}",
    select.keep_sources: "the edges of {0} from {1}",
    select.importance: "the importance of {2}",
    ordered.keep_until: "the edges of {0} with {1} up to {2}",
    ordered.keep_top: "the top {2} edges per dst of {0} by {1}, largest={3}",
    ordered.sort_lists: "the lists sorted by {1}",
    ordered.until_in_place: "the edges of {0} up to {2} in {1} [fused with the extraction]",
    ordered.top_in_place: "the top {2} edges per dst of {0} in {1}, largest={3} "
    "[fused with the extraction]",
    relations.table: "for each type: {1}",
    relations.count: "the edges of {0} with the same dst and type, per {1}",
    relations.find_runs: "the lists cut by type",
    relations.pick_edges: "{2} edges per dst and type of {0}, by type={3}, probs={1}, replace={4}",
    relations.pick_in_place: "{2} edges per dst and type of {0} in {1}, by type={3}, replace={4} "
    "[fused with the extraction]",
    finalising.finalise: "block of {0} with the weights {1}",
    finalising.next_frontier: "the nodes of {0}",
}


def _operator(step: Node) -> str:
    """Names the operator, for the steps that run on one only with floats."""
    if step.target is compute.reduce:
        return " [gspmm]" * nodes.form_of(step).dtype.is_floating_point
    if step.target is not compute.apply:
        return ""
    _, _, name, sides, operands, _ = nodes.args_of(step)
    dtypes = [nodes.form_of(other).dtype for other in operands if nodes.is_attached(other)]
    return " [gsddmm]" * (len(set(sides)) > 1 and compute.is_message(name, sides, dtypes))


def explain(plan: Plan) -> str:
    names = {step: f"%{i}" for i, step in enumerate([*plan.once.steps, *plan.each.steps])}

    def text(argument: Any) -> str:
        if isinstance(argument, Node):
            return names.get(argument) or str(argument.target)
        if isinstance(argument, tuple | list):
            return ", ".join(map(text, argument))
        return str(argument)

    def line(step: Node) -> str:
        words = _TEXTS[step.target].format(*map(text, step.args))
        return f"  {names[step]} = {words}{_operator(step)}"

    lines = ["once:", *map(line, plan.once.steps)] if plan.once.steps else []
    return "\n".join([*lines, "for each group of mini-batches:", *map(line, plan.each.steps)])

"""The pass that chooses the layout of each extraction together with the methods that read it."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from torch import fx
from torch.fx import Node

from adaptive_gnn.planning import sampling_policy as policy
from adaptive_gnn.sampling.adjacency import Adjacency
from adaptive_gnn.sampling.methods import choose_method, describe
from adaptive_gnn.sampling.programs import compute, nodes, ordered, relations, select
from adaptive_gnn.sampling.programs.blocks import Block
from adaptive_gnn.sampling.programs.frames import IN_PLACE, SORTED, TABLE
from adaptive_gnn.sampling.programs.nodes import args_of
from adaptive_gnn.sampling.randomness import Key

_IN_PLACE = (
    *(select.pick_in_place, relations.pick_in_place),
    *(ordered.until_in_place, ordered.top_in_place),
)
_OTHER_PICKS = relations.pick_edges, relations.pick_in_place, ordered.keep_top, ordered.top_in_place


class Workload(NamedTuple):
    lists: Adjacency
    seeds: int
    """In a mini-batch."""
    pinned: bool


def _needs(user: Node) -> str | None:
    """What a step reads of an extraction: ``edge``, ``src``, or at most its frontier."""
    if user.target in (*_IN_PLACE, select.add_seeds):
        return None
    draws = select.fill_urn, select.draw_from_urn, select.draw_by_race
    if user.target in (*draws, select.keep_sources, compute.sum_columns):
        return "src"
    if not nodes.is_attached(user) or user.target is compute.aggregate:
        return "edge"
    side = args_of(user)[4 if user.target is compute.reduce else 1]
    return side if side in ("edge", "src") else None


def choose_layouts(graph: fx.Graph, workload: Workload) -> None:
    lists, entries = workload.lists, workload.seeds
    degree = lists.num_edges / max(lists.num_rows, 1)

    def grown(fanout: int | Node) -> int:
        each = round(degree) if isinstance(fanout, Node) or fanout < 0 else fanout
        return min(entries * (1 + each), lists.num_rows)

    for node in graph.nodes:
        if node.target is select.extract:
            needs = {_needs(user) for user in node.users}
            table_pays = policy.table_beats_sort(lists.num_cols, entries * degree)
            if "edge" not in needs and (table_pays or "src" not in needs):
                node.update_arg(2, IN_PLACE)
            else:
                node.update_arg(2, TABLE if table_pays else SORTED)
        elif node.target in (select.pick_edges, select.pick_in_place):
            _, probs, fanout, replace, *_ = args_of(node)
            fanout = -1 if isinstance(fanout, Node) else fanout
            problem = describe(
                lists, None, Key(0, pinned=workload.pinned), entries, fanout, replace
            )
            # Tables on the graph's own lists serve every mini-batch. Those on a copy would not.
            uses = lists.num_rows if node.target is select.pick_in_place else 0
            node.update_arg(6, choose_method(problem._replace(weighted=bool(probs), uses=uses)))
            entries = grown(fanout)
        elif node.target in _OTHER_PICKS:
            entries = grown(args_of(node)[2])
        elif node.target in (select.draw_from_urn, select.draw_by_race):
            entries = min(entries + args_of(node)[3], lists.num_rows)


def group_size_for(steps: Sequence[Node], lists: Adjacency, blocks: Sequence[Block]) -> int:
    """How many mini-batches like this one fit in a group's memory. It costs one wait."""
    frontier = blocks[0].node_ids[: blocks[0].num_dst]
    edges = int((lists.offsets[frontier + 1] - lists.offsets[frontier]).sum())
    items = sum(len(b.edge_ids) + len(b.node_ids) for b in blocks)
    scratch = slots = width = 0
    for step in steps:
        if step.target is select.extract:
            needs, layout = {_needs(user) for user in step.users}, step.args[2]
            if layout != IN_PLACE:
                scratch = max(scratch, edges)
            elif "src" in needs:
                scratch = max(scratch, min(edges, lists.num_cols))
            if layout == TABLE or (layout == IN_PLACE and "src" in needs):
                slots = lists.num_cols
        elif step.target is ordered.until_in_place and any(map(_needs, step.users)):
            scratch = max(scratch, edges)
        elif step.target is relations.pick_in_place:
            fanout = args_of(step)[2]
            is_bounded = isinstance(fanout, int) and fanout >= 0
            scratch = max(scratch, min(edges, fanout * len(frontier)) if is_bounded else edges)
        elif step.target is select.draw_by_race and step.args[2]:
            scratch = max(scratch, lists.num_cols)
        elif nodes.is_attached(step):
            width = max(width, prod(nodes.form_of(step).shape))
    return policy.group_of_program(items + scratch, width, slots, lists.device.type == "cpu")

"""Random walks: the twin of walk.cu."""

from __future__ import annotations

from adaptive_gnn.sampling.host.draws import (
    FATE_ATTEMPT,
    NO_EDGE,
    Array,
    Bias,
    Lists,
    draw_one,
    find_row,
)
from adaptive_gnn.sampling.host.jit import kernel
from adaptive_gnn.sampling.host.philox import random_bits, unit, wide_unit

ABREAST = 64
"""Walkers that take each step together, so that their cache misses overlap."""


@kernel
def walk(
    lists: Lists,
    bias: Bias,
    key: tuple[int, int, int],
    out: tuple[Array, Array],
    stops: Array,
    restart: float,
    stay: bool,
    steps: tuple[int, int],
    scratch: Array,
    first: int,
    last: int,
) -> None:
    """Takes ``steps`` for the walkers ``first`` to ``last``. ``scratch`` is ``[4, ABREAST]``."""
    nodes, edge_ids = out
    second_order, num_rows = len(bias.sorted) > 0, len(lists.offsets) - 1
    previous, begins, degrees, positions = scratch[0], scratch[1], scratch[2], scratch[3]
    for leader in range(first, last, ABREAST):
        count = min(ABREAST, last - leader)
        for i in range(count):
            previous[i] = -1
        for step in range(steps[0], steps[1]):
            for i in range(count):
                _, begins[i], degrees[i] = find_row(lists.offsets, nodes[leader + i, step])
            for i in range(count):
                walker, position = leader + i, NO_EDGE
                node, random = nodes[walker, step], (key[0], key[1], key[2], walker)
                ends, restarts = not 0 <= node < num_rows, False
                if not ends and (stops[step] > 0 or restart > 0):
                    wide, coin, _ = random_bits(random, step, FATE_ATTEMPT)
                    ends, restarts = wide_unit(wide) < stops[step], unit(coin) < restart
                if ends or restarts:
                    node, previous[i] = -1 if ends else nodes[walker, 0], -1
                else:
                    row = (node, begins[i], degrees[i])
                    position = draw_one(lists, row, random, step, bias, previous[i])
                    node, previous[i] = node if stay else -1, node if second_order else -1
                nodes[walker, step + 1], positions[i] = node, position
            for i in range(count):
                position = positions[i]
                if position >= 0:
                    nodes[leader + i, step + 1] = lists.neighbours[position]
                if len(edge_ids):
                    renamed = position >= 0 and len(lists.edge_ids) > 0
                    edge_ids[leader + i, step] = lists.edge_ids[position] if renamed else position

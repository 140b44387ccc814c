"""Farthest-point sampling and matching, in which each step depends on the one before."""

from __future__ import annotations

import numpy as np

from adaptive_gnn.geometry.clouds import Array
from adaptive_gnn.geometry.host.distances import fill_block, measure
from adaptive_gnn.sampling.host.jit import kernel


@kernel
def pick_farthest(
    points: Array, tasks: Array, block: Array, sums: Array, gaps: Array, bits: Array, picks: Array
) -> None:
    """``bits`` views ``gaps`` as integers, which have the same order and a vectorised maximum."""
    for task in tasks:
        begin, size, first, count, picked = task[0], task[1], task[2], task[3], task[4]
        for i in range(size):
            fill_block(block, size, i, points[begin + i])
        gaps[:size] = np.inf
        picks[first] = begin + picked
        for pick in range(1, count):
            measure(block, size, points[begin + picked], sums)
            for i in range(size):
                gaps[i] = min(gaps[i], sums[i])
            widest = bits[0]
            for i in range(size):
                widest = max(widest, bits[i])
            for picked in range(size):
                if bits[picked] == widest:
                    break
            picks[first + pick] = begin + picked


@kernel
def match_nodes(
    offsets: Array, others: Array, weights: Array, order: Array, clusters: Array
) -> None:
    for node in order:
        if clusters[node] < 0:
            partner, heaviest = node, 0.0
            for edge in range(offsets[node], offsets[node + 1]):
                other = others[edge]
                if other != node and clusters[other] < 0 and weights[edge] >= heaviest:
                    partner, heaviest = other, weights[edge]
            clusters[node] = clusters[partner] = min(node, partner)

"""Exact probabilities of samples, and a chi-square test against them."""

from collections import Counter, defaultdict
from fractions import Fraction

from scipy.stats import chi2


def fit(outcomes, probabilities):
    """The p-value; 0 if an outcome is all but impossible. Rare outcomes are pooled."""
    observed, total = Counter(outcomes), len(outcomes)
    assert abs(sum(probabilities.values()) - 1) < 1e-9
    if any(probabilities.get(outcome, 0) * total < 1e-6 for outcome in observed):
        return 0.0
    cells = [[0, 0.0]]
    for outcome in sorted(probabilities, key=probabilities.get):
        if cells[-1][1] >= 8:
            cells.append([0, 0.0])
        cells[-1][0] += observed[outcome]
        cells[-1][1] += float(probabilities[outcome]) * total
    statistic = sum((seen - expected) ** 2 / expected for seen, expected in cells)
    return chi2.sf(statistic, max(len(cells) - 1, 1))


def assert_follows(outcomes, probabilities, note=""):
    assert fit(outcomes, probabilities) > 1e-4, (note, Counter(outcomes).most_common(8))


def subset_probabilities(classes, draws, replace):
    """Of each sorted tuple of classes. A class is a weight and the number of edges that have it."""
    states = {(): Fraction(1)}
    for _ in range(draws):
        following = defaultdict(Fraction)
        for taken, chance in states.items():
            masses = [
                Fraction(weight) * (size - (0 if replace else taken.count(i)))
                for i, (weight, size) in enumerate(classes)
            ]
            for i, mass in enumerate(masses):
                if mass:
                    following[tuple(sorted((*taken, i)))] += chance * mass / sum(masses)
        states = following
    return states


def walk_probabilities(edges, start, length, p=1.0, q=1.0, stop=None, restart=0.0, reverse=False):
    """Of each tuple of nodes, padded with -1. ``edges`` holds (source, destination, weight)."""
    linked = {(v, u) if reverse else (u, v) for u, v, _ in edges}
    states = {((start,), None): 1.0}
    for step in range(length):
        following, stopping = defaultdict(float), stop[step] if stop else 0.0
        for (path, previous), chance in states.items():
            masses = defaultdict(float)
            for u, v, weight in edges:
                if u == path[-1] and weight:
                    bias = 1 / p if v == previous else 1 if (previous, v) in linked else 1 / q
                    masses[v] += weight * (1 if previous is None else bias)
            goes = 0.0 if path[-1] < 0 else chance * (1 - stopping)
            moves = goes * (1 - restart) if masses else 0.0
            following[(*path, start), None] += goes * restart
            following[(*path, -1), None] += max(chance - goes * restart - moves, 0.0)
            for v, mass in masses.items():
                following[(*path, v), path[-1]] += moves * mass / sum(masses.values())
        states = {state: chance for state, chance in following.items() if chance > 0}
    paths = defaultdict(float)
    for (path, _), chance in states.items():
        paths[path] += chance
    return paths

"""The sizes that one padded capture serves: a range for each length, and what Python has asked."""

from __future__ import annotations

import math
import operator
import statistics
from collections.abc import Iterable
from itertools import chain, count
from typing import Any, NamedTuple

from adaptive_gnn.replaying.padding.patterns import Numbers

Term = Any
"""A number, or ``(function, term, term)``. :func:`slot` is the term for one of a call's numbers."""

MOST_EXTENTS = 1024
_DEVIATIONS, _SLACK = 4, 2
_LEAST_CAPACITY, _LEAST_OF_A_WHOLE, _LONGEST = 37, 61, 2**31
"""The second leaves primes below it for the parts of a short length."""
_SPARE_SHARE = 32
"""One row in so many is always padding, so that the padding's edges spread over enough nodes."""


class Unpadded(Exception):
    """What the step does with a changing size has no counterpart on padded rows."""


class Extent(NamedTuple):
    """A changing length, from ``low`` to ``high``. Its value is at ``place`` among the counts."""

    term: Term
    low: int
    high: int
    capacity: int
    place: int


def slot(number: int) -> Term:
    return None, number, None


def evaluate(term: Term, numbers: Numbers) -> Any:
    if type(term) is not tuple:
        return term
    function, left, right = term
    if function is None:
        return numbers[left]
    return function(evaluate(left, numbers), evaluate(right, numbers))


def _is_prime(number: int) -> bool:
    return all(number % divisor for divisor in range(2, math.isqrt(number) + 1))


class Envelope:
    """``calls`` are the numbers of earlier calls, and then of the one that is captured.

    No capacity divides any of ``taken``.
    """

    def __init__(self, calls: Iterable[Numbers], taken: Iterable[int]) -> None:
        self._calls, self._taken = list(calls), set(taken) - {0}
        self._guards: dict[Term, Any] = {}
        self._extents: dict[int, Extent] = {}
        self._primes: dict[int, Numbers] = {}
        """The capacities that are no multiple of another, each with its lengths in the calls."""

    @property
    def num_extents(self) -> int:
        return len(self._extents)

    def value_of(self, term: Term) -> Any:
        """In the call that is captured."""
        return evaluate(term, self._calls[-1])

    def decide(self, term: Term) -> Any:
        """Its value in this call, which any other call must then share."""
        return self._guards.setdefault(term, self.value_of(term))

    def require(self, relation: Any, left: int, right: int) -> None:
        """Of the real lengths behind two captured ones."""
        if not self.decide((relation, self.term_of(left), self.term_of(right))):
            raise Unpadded

    def term_of(self, length: int) -> Term:
        extent = self.extent(length)
        return length if extent is None else extent.term

    def prime_of(self, length: int) -> int:
        """The capacity of which it is a multiple, or 0."""
        return length and next((prime for prime in self._primes if length % prime == 0), 0)

    def is_padded(self, length: int) -> bool:
        return self.prime_of(length) != 0

    def extent(self, length: int) -> Extent | None:
        """None for a length that is not padded."""
        if length not in self._extents and (prime := self.prime_of(length)):
            (term, low, high, *_), times = self._extents[prime], length // prime
            if times < 0 or self.is_padded(times):
                raise Unpadded
            self._add((operator.mul, term, times), low * times, high * times, length)
        return self._extents.get(length)

    def _add(self, term: Term, low: int, high: int, capacity: int) -> None:
        if len(self._extents) == MOST_EXTENTS:
            raise Unpadded
        self._extents[capacity] = Extent(term, low, high, capacity, len(self._extents))

    def capacity_of(self, term: Term, least: int = 0) -> int:
        """The number that stands for a term in the capture. A new one is ``least`` or more."""
        try:
            values = tuple(evaluate(term, numbers) for numbers in self._calls)
        except ArithmeticError:
            raise Unpadded from None
        if any(type(value) is not int for value in values):
            raise Unpadded
        if len(set(values)) == 1:
            return int(self.decide(term))
        if min(values) < 0 or max(values) >= _LONGEST:
            raise Unpadded
        for prime, known in self._primes.items():
            times = max(values) // max(known)
            if values == tuple(times * value for value in known):
                if term != (same := self.term_of(times * prime)):
                    self.decide((operator.eq, term, same))
                return times * prime
        mean, spread = statistics.fmean(values), _DEVIATIONS * statistics.pstdev(values) + _SLACK
        low, high = min(*values, int(mean - spread)), max(*values, int(mean + spread))
        capacity = self._new_prime(values, high, least)
        self._add(term, max(low, 0), _room(capacity), capacity)
        self._primes[capacity] = values
        return capacity

    def _new_prime(self, values: Numbers, high: int, least: int) -> int:
        """If it can, it stays below that of any length which was never shorter, as a part must."""
        wholes = [p for p, known in self._primes.items() if all(map(operator.ge, known, values))]
        start = max(high + high // (_SPARE_SHARE - 1) + 1, least)
        start = max(start, _LEAST_CAPACITY if wholes else _LEAST_OF_A_WHOLE)
        ceiling = min(wholes, default=start)
        lower = range(min(start, ceiling) - 1, max(max(values), _LEAST_CAPACITY - 1, least - 1), -1)
        return next(
            number
            for number in chain(range(start, ceiling), lower if wholes else (), count(start))
            if _room(number) >= max(values)
            and number not in self._primes
            and _is_prime(number)
            and all(other % number for other in self._taken)
        )

    def lengths(self, numbers: Numbers) -> dict[int, int] | None:
        """By capacity, in the order of the counts. None for a call that lies outside."""
        try:
            if any(evaluate(term, numbers) != value for term, value in self._guards.items()):
                return None
            lengths = {}
            for term, low, high, capacity, _ in self._extents.values():
                lengths[capacity] = length = evaluate(term, numbers)
                if type(length) is not int or not low <= length <= high:
                    return None
        except ArithmeticError:
            return None
        return lengths


def _room(capacity: int) -> int:
    return capacity - max(capacity // _SPARE_SHARE, 1)

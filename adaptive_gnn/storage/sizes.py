"""Sizes in bytes, as people write them."""

from __future__ import annotations

import math
import numbers
import re
from fractions import Fraction

_PREFIXES = "KMGT"
_SIZE = re.compile(rf"\s*(\d+(?:\.\d+)?)\s*(?:([{_PREFIXES}])(i?)B?|B?)\s*", re.I | re.A)


def parse_size(value: object, name: str) -> int:
    """A number of bytes, or text such as ``"4GiB"`` (powers of 1024) or ``"4 GB"`` (of 1000)."""
    expected = f"{name} must be a number of bytes or a size such as '4GiB', got {value!r}"
    if isinstance(value, str):
        if not (match := _SIZE.fullmatch(value)):
            raise ValueError(expected)
        number, prefix, binary = match.groups()
        power = _PREFIXES.index(prefix.upper()) + 1 if prefix else 0
        return int(Fraction(number) * (1024 if binary else 1000) ** power)
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(expected)
    if not 0 <= float(value) < math.inf:
        raise ValueError(expected)
    return int(float(value))


def format_size(size: int) -> str:
    """A size as text, rounded up so that ``parse_size`` gives back at least ``size``."""
    power = min(max(size.bit_length() - 1, 0) // 10, len(_PREFIXES))
    if not power:
        return f"{size}B"
    tenths = -(-size * 10 // 1024**power)
    return f"{tenths / 10:.1f}".removesuffix(".0") + f"{_PREFIXES[power - 1]}iB"

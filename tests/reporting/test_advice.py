"""Every reason for a fallback comes with what to do about it."""

from fnmatch import fnmatchcase

import pytest

from adaptive_gnn.reporting import advice
from tests.support.reasons import Source

PASSED_ON = {"seams.py: (*refusal.args, seam)[:2]", "features.py: reason"}
"""What the search cannot follow. The first is a refusal's, and the second is ``GATHERED``."""
GATHERED = "'X' is gathered on the host: X"
NO_FALLBACK = "PyTorch X does not lend out its kernels"
"""Of a skipped seam, from another function that is named ``obstacle``."""
NESTED = [
    "messages are built for a compiled function",
    "messages are built for several reductions",
    "messages are built for a scatter by a fourth index",
    "sampled on the host: the sampler is a X",
    "sampled on the host: X is overridden",
    "'X' is gathered on the host: it needs a gradient",
    "",
]
"""Reasons within reasons that have advice of their own, and that of the merged rows."""


@pytest.fixture(scope="module")
def found():
    source = Source.of_project()
    reasons = source.reasons() - {NO_FALLBACK}
    return reasons, source.lost.copy(), Source.of_project().reasons_of_steps()


def test_every_reason_in_the_source_has_advice(found):
    reasons, lost, _ = found
    assert len(reasons) > 70 and GATHERED in reasons
    assert lost <= PASSED_ON, "write the reason where tests/support/reasons.py can follow it"
    assert {r for r in reasons if advice.on("", r).remedy == advice.UNKNOWN} == set()


def test_every_reason_of_a_step_ends_in_its_remedy(found):
    assert len(found[2]) > 40
    assert {r for r in found[2] if advice.on("replay(step)", r).reason == r} == set()


def test_no_advice_is_for_a_reason_that_is_gone_or_is_hidden_by_other_advice(found):
    patterns = [pattern for patterns in advice.REMEDIES for pattern in patterns]
    used = {next((p for p in patterns if fnmatchcase(r, p)), None) for r in [*found[0], *NESTED]}
    assert set(patterns) - used == set()


@pytest.mark.parametrize(
    "code",
    [
        "def f(): raise Declined('odd')",
        "def f(): reporting.fallback_calls['here', 'odd'] += 1",
        "ODD = 'odd'\ndef f(x): raise seams.Bypassed(ODD if x else None, 'here')",
        "def why(): return 'odd'\ndef f():\n    if r := why(): reporting.fall_back('here', r)",
        "def leave(r): fall_back('here', r)\ndef f(): leave('odd')",
        "def f():\n    note = ('here', 'odd')\n    reporting.fall_back(*note)",
    ],
)
def test_a_new_reason_is_found_and_has_no_advice(code):
    assert Source({"new.py": code}).reasons() == {"odd"}
    assert advice.on("here", "odd").remedy == advice.UNKNOWN


@pytest.mark.parametrize(
    ("where", "reason", "is_actionable"),
    [
        ("GCNConv", "small input", False),
        ("GCNConv", "messages are built for sort", True),
        ("GCNConv", "the graph is a block", False),
        ("replay(f)", "there is no CUDA device; nothing to do, the step runs as it is", False),
        ("replay(f)", "the capture failed (a; b); move that part out of the step", True),
    ],
)
def test_whether_there_is_something_to_do(where, reason, is_actionable):
    assert advice.on(where, reason).is_actionable == is_actionable

"""A quick share of the fuzzer's seeds. It forks, so it gets a process of its own."""

import os
import signal
import subprocess
import sys
from pathlib import Path

from tests.fuzz import messages


def test_random_messages_give_the_results_of_stock():
    root = Path(__file__).parents[2]
    paths = os.pathsep.join([str(root), str(root / "integrations")])
    done = subprocess.run(
        [sys.executable, "-m", messages.__name__, "--count", "24"],
        capture_output=True,
        text=True,
        env=os.environ | {"PYTHONPATH": paths},
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "fused" in done.stdout and "built" in done.stdout


def test_a_crash_is_reported_with_its_seed(monkeypatch):
    def compare(seed):
        if seed == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        assert seed != 2
        return "fused"

    monkeypatch.setattr(messages, "compare", compare)
    ends = [(seed, outcome) for seed, outcome, _ in messages.outcomes(range(4))]
    assert ends == [(0, "fused"), (1, "crashed"), (2, "failed"), (3, "fused")]

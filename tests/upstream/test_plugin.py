"""The plugin for upstream's suites, on small suites of our own."""

import os
import select
import socket
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]

TINY_LAYER = """
import torch
from torch_geometric.nn import SAGEConv

def test_tiny_layer():
    assert SAGEConv(2, 2)(torch.ones(2, 2), torch.tensor([[0], [1]])).shape == (2, 2)
"""

CONNECTS = """
import socket
import pytest

with pytest.raises(OSError, match="offline"):
    socket.create_connection({address})

def test_by_name():
    socket.create_connection({address})

def test_by_address():
    with socket.socket() as client:
        client.connect({address})
"""


@pytest.fixture
def run(tmp_path):
    def run(source, *options):
        (tmp_path / "test_theirs.py").write_text(source)
        command = (sys.executable, "-m", "pytest", "-p", "tests.upstream.plugin", "-rsx", *options)
        environment = os.environ | {"PYTHONPATH": f"{ROOT}{os.pathsep}{ROOT / 'integrations'}"}
        del environment["PYTEST_CURRENT_TEST"]
        return subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )

    return run


def test_tiny_graphs_are_accelerated_and_the_network_is_left_alone(run):
    with socket.create_server(("127.0.0.1", 0)) as server:
        done = run(TINY_LAYER + CONNECTS.format(address=server.getsockname()))
        has_caller = select.select([server], [], [], 0)[0]
    assert done.returncode == 0, done.stdout + done.stderr
    assert "1 passed, 2 skipped" in done.stdout
    assert "would contact the network" in done.stdout
    assert not has_caller


@pytest.mark.parametrize(("options", "code"), [((), 1), (("--stock",), 0)])
def test_a_patched_run_that_accelerates_nothing_fails(run, options, code):
    done = run("def test_sum(): assert 1 + 1 == 2", *options)
    assert "1 passed" in done.stdout
    assert done.returncode == code
    assert ("no call ran on our kernels" in done.stdout) == bool(code)


def test_only_the_listed_failures_are_excused(run, tmp_path):
    (tmp_path / "known.ini").write_text("[a]\nreason = too\n  old\ntests = *::test_n[1*]")
    source = "import pytest\n@pytest.mark.parametrize('n', [10, 2])\ndef test_n(n): assert not n"
    done = run(source, "--known-failures=known.ini")
    assert "XFAIL test_theirs.py::test_n[10] - too old" in done.stdout
    assert "1 failed, 1 xfailed" in done.stdout

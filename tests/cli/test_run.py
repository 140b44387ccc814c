import json
import subprocess
import sys

import pytest

from adaptive_gnn.tools.cli.child_processes import patch_children

RUN = ("-m", "adaptive_gnn", "run")

LOOKS_AROUND = """
import atexit, json, pickle, sys
import sibling

class Mine: pass
def annotated(x: int): pass

def describe():
    print(json.dumps([
        sys.argv, sys.path, __name__, __file__, __package__, __spec__, sibling.VALUE,
        sys.modules["__main__"].Mine is Mine, repr(annotated.__annotations__),
        type(pickle.loads(pickle.dumps(Mine()))).__qualname__,
    ]))

describe()
atexit.register(describe)
sys.exit(7)
"""

STARTS_WORKERS = """
import multiprocessing, os, signal, subprocess, sys

if sys.argv[1:]:  # this rank needs the patch before it imports PyG
    from torch_scatter import scatter_add

def accelerated_calls(_):
    import torch
    from torch_geometric.nn import SAGEConv
    adaptive_gnn = sys.modules["adaptive_gnn"]
    before = adaptive_gnn.report().accelerated
    SAGEConv(4, 4)(torch.ones(3, 4), torch.tensor([[0, 1], [1, 2]]))
    return adaptive_gnn.report().accelerated - before

if __name__ == "__main__":
    print(accelerated_calls(None), flush=True)
    for method in ("fork",) if sys.argv[1:] else ("fork", "spawn"):
        with multiprocessing.get_context(method).Pool(1) as pool:
            print(*pool.map(accelerated_calls, [None]), flush=True)
    if sys.argv[1:]:
        os.kill(os.getpid(), signal.SIGKILL)
    subprocess.run([sys.executable, __file__, "another rank"])
"""

RESETS_IN_A_CHILD = """
import multiprocessing, torch, adaptive_gnn as ag

def aggregate(calls):
    graph = ag.Graph.from_edges(torch.tensor([0, 1]), torch.tensor([1, 0]))
    for _ in range(calls):
        ag.gspmm(graph, "mul", "sum", torch.ones(2, 4), torch.ones(2, 1))

def child(calls):
    aggregate(100)
    ag.reset_report()
    aggregate(calls)

aggregate(1)
for calls in (0, 20):
    process = multiprocessing.get_context("fork").Process(target=child, args=(calls,))
    process.start()
    process.join()
"""

COUNTS_IN_A_CHILD = """import multiprocessing, os
from adaptive_gnn.reporting import counts, operator_calls

def child():
    for _ in range(1003):
        operator_calls["often", "cpu", "measured"] += 1
    with counts.set_aside(operator_calls) as block:
        operator_calls["again", "cpu"] += 1
    counts.repeats[block] += 8
    os._exit(0)

operator_calls["again", "cpu"] += 1
process = multiprocessing.get_context("fork").Process(target=child)
process.start()
process.join()
"""

IMPORTS_NO_FRAMEWORK = """
import importlib.util, sys
importlib.util.find_spec("torch_geometric")
print(sys.path, "torch" in sys.modules, getattr(sys.modules.get("sitecustomize"), "OWNER", None))
"""


def test_the_script_sees_what_it_would_under_python(python, tmp_path):
    (tmp_path / "project").mkdir()
    (tmp_path / "project/train.py").write_text(LOOKS_AROUND)
    (tmp_path / "project/sibling.py").write_text("VALUE = 3")
    command = ("project/train.py", "--report", "-h", "--", "a b")
    plain, ours = python(*command), python(*RUN, *command)
    assert ours.returncode == plain.returncode == 7
    assert ours.stderr == plain.stderr
    assert len(ours.stdout.splitlines()) == 2
    for line, expected in zip(ours.stdout.splitlines(), plain.stdout.splitlines(), strict=True):
        assert json.loads(line) == json.loads(expected)


@pytest.mark.parametrize(
    "source",
    [
        "def f():\n    try: {}[1]\n    except KeyError as e: raise ValueError('no') from e\nf()\n",
        "def broken(:\n",
        "raise KeyboardInterrupt\n",
    ],
    ids=["exception", "syntax", "interrupt"],
)
def test_failures_look_as_they_do_under_python(python, tmp_path, source):
    (tmp_path / "train.py").write_text(source)
    plain, ours = python("train.py"), python(*RUN, "train.py")
    assert plain.returncode != 0
    assert (ours.returncode, ours.stderr) == (plain.returncode, plain.stderr)


def test_every_kind_of_child_is_patched_and_counted(python, tmp_path):
    (tmp_path / "train.py").write_text(STARTS_WORKERS)
    done = python(*RUN, "--report", "--strict", "train.py")
    assert done.returncode == 0, done.stderr
    calls = list(map(int, done.stdout.split()))
    assert calls == [calls[0]] * 5 != [0] * 5
    assert done.stderr.count("calls accelerated") == 1
    assert f"adaptive-gnn: {sum(calls)} calls accelerated" in done.stderr
    assert "Child processes counted too: 4" in done.stderr
    line = STARTS_WORKERS[: STARTS_WORKERS.index("SAGEConv(4")].count("\n") + 1
    row = ["SAGEConv", f"train.py:{line}", str(sum(calls)), "aggregation"]
    assert row in [text.split() for text in done.stderr.splitlines()]


def test_a_childs_estimates_replays_and_details_arrive(python, tmp_path):
    (tmp_path / "train.py").write_text(COUNTS_IN_A_CHILD)
    done = python(*RUN, "--details", "train.py")
    rows = [text.split()[2:] for text in done.stderr.splitlines() if text.startswith("(no module)")]
    assert rows[3:] == [
        ["train.py:6", "often", "cpu", "measured", "~1000"],
        ["train.py:8", "again", "cpu", "rule", "8"],
        ["train.py:12", "again", "cpu", "rule", "1"],
    ], done.stderr


def test_a_child_that_resets_its_report_takes_back_its_own_counts_only(python, tmp_path):
    (tmp_path / "train.py").write_text(RESETS_IN_A_CHILD)
    done = python(*RUN, "--report", "train.py")
    assert "adaptive-gnn: 21 calls accelerated" in done.stderr
    assert "Child processes counted too: 1" in done.stderr


@pytest.fixture
def child(monkeypatch, tmp_path):
    """Runs code in a new interpreter: before ``patch_children``, and after."""
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("ADAPTIVE_GNN_RUN", "")

    def run(code):
        done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
        return done.returncode, done.stdout, done.stderr

    def child(code):
        before = run(code)
        patch_children(strict=False, counts=None)
        return before, run(code)

    return child


@pytest.mark.parametrize("has_own", [False, True])
def test_a_child_that_needs_no_patch_notices_nothing(child, tmp_path, has_own):
    if has_own:
        (tmp_path / "sitecustomize.py").write_text("OWNER = 'the user'\nprint('customised')")
    before, after = child(IMPORTS_NO_FRAMEWORK)
    assert before == after
    assert before[1].endswith("False the user\n" if has_own else "False None\n")


def test_a_child_in_another_environment_is_left_alone(child, tmp_path, monkeypatch):
    (tmp_path / "dgl.py").touch()
    monkeypatch.setattr(sys, "prefix", str(tmp_path))
    assert child("import dgl, sys; print('adaptive_gnn' in sys.modules)")[1] == (0, "False\n", "")


def test_a_module_sees_what_it_would_under_python(python, tmp_path):
    (tmp_path / "project").mkdir()
    (tmp_path / "project/__main__.py").write_text(
        LOOKS_AROUND.replace("__spec__", "__spec__.name").replace("sys.exit(7)", "{}[1]")
    )
    (tmp_path / "sibling.py").write_text("VALUE = 3")
    command = ("-m", "project", "--report", "-m", "--", "a b")
    plain, ours = python(*command), python(*RUN, *command)
    assert (ours.returncode, ours.stdout, ours.stderr) == (1, plain.stdout, plain.stderr)
    assert "KeyError: 1" in ours.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "name the script"),
        (("-m",), "name the script"),
        (("absent.py",), "cannot open 'absent.py'"),
        ((".",), "cannot open '.'"),
        (("python", "train.py"), "leave out the word python"),
    ],
)
def test_a_script_that_cannot_be_opened(cli, arguments, message):
    done = cli("run", *arguments)
    assert done.code == 2
    assert message in done.err

import json
import os
import subprocess
from html.parser import HTMLParser
from types import SimpleNamespace

import pytest

from adaptive_gnn.tools.cli import compare as command
from tests.cli.conftest import ROOT
from tests.support import compared

MODEL = """
import sys, time, torch, torch.nn.functional as F
from torch import nn
from torch_geometric.nn import GCNConv, MessagePassing, SAGEConv
import adaptive_gnn as ag
from adaptive_gnn.planning import policy
from benchmarks.wrong_kernel import plant

policy._ignores_size = True
device = "cuda" if "--gpu" in sys.argv else "cpu"
x, y = torch.randn(200, 8).to(device), torch.randint(4, (200,)).to(device)
edges = torch.randint(200, (2, 2000)).to(device)

class Mine(MessagePassing):
    def __init__(self):
        super().__init__("mean")
        self.act = nn.ReLU()

    def forward(self, x, edges):
        return self.propagate(edges, x=x)

    def message(self, x_i, x_j):
        return self.act(x_i + x_j)

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1, self.norm = GCNConv(-1, 8), nn.BatchNorm1d(8)
        self.mine, self.conv2 = Mine(), SAGEConv(8, 4)

    def forward(self, x, edges):
        x = F.dropout(self.norm(self.conv1(x, edges)), 0.5, self.training)
        return self.conv2(self.mine(x, edges), edges)

model = Net().to(device)
optimizer = torch.optim.Adam(model.parameters(), 0.05)

def train():
    model.train()
    optimizer.zero_grad()
    loss = F.cross_entropy(model(x, edges), y)
    loss.backward()
    optimizer.step()
    return loss.item()
"""
TRAINS = "while True: print('noise', train())"


@pytest.fixture
def compare(cli, tmp_path, monkeypatch):
    """Compares `MODEL` and some more lines, and reads the JSON."""
    monkeypatch.chdir(tmp_path)
    path = [ROOT, ROOT / "integrations", *filter(None, [os.environ.get("PYTHONPATH")])]
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(map(str, path)))
    forking = SimpleNamespace(call=compared.call, DEVNULL=None)

    def compare(lines, *options, steps=5, program=("train.py",), head=MODEL):
        on_gpu = "--gpu" in program  # which a forked process may be unable to use
        monkeypatch.setattr(command, "subprocess", subprocess if on_gpu else forking)
        (tmp_path / "train.py").write_text(head + lines)
        done = cli("compare", "--json", "out.json", "--steps", steps, *options, *program)
        if (tmp_path / "out.json").exists():
            done.json = json.loads((tmp_path / "out.json").read_text())
            done.modules = {row["name"]: row for row in done.json["modules"]}
            done.first = done.json["agreement"]["first_difference"]
        return done

    return compare


def line_of(text, lines=""):
    script = (MODEL + lines).splitlines()
    return f"train.py:{next(n for n, line in enumerate(script, 1) if text in line)}"


def on(device):
    return ["train.py", "--gpu"] if device == "cuda" else ["train.py"]


def test_training_with_evaluation_takes_the_routes_of_an_unwatched_run(compare, device):
    lines = """
def epochs():
    for _ in range(25):
        print("noise", train())
        with torch.no_grad():
            model.eval()(x, edges)
"""
    in_a_thread = """
from concurrent.futures import ThreadPoolExecutor
ThreadPoolExecutor().submit(epochs).result()
nn.Linear(1, 1)(torch.ones(1))
"""
    watched = compare(lines + "epochs()", steps="all", program=on(device))
    unwatched = compare(lines + in_a_thread, program=on(device))

    def calls(done):
        counts = {}
        for row in done.json["patched"]["report"]["operators"]:
            counts[row["operator"]] = counts.get(row["operator"], 0) + row["calls"]
        return counts, done.json["patched"]["report"]["fallback_reasons"]

    assert calls(watched) == calls(unwatched) and calls(watched)[0]
    found = watched.json
    assert watched.code == 0 and found["agrees"] is True and found["speedup"] > 0
    assert "twice" in watched.err.splitlines()[0] and "noise" not in watched.out + watched.err
    assert found["stock"]["report"]["accelerated"] == 0
    assert [(row["name"], row["count"]) for row in found["steps"]] == [
        ("Net, training", 25),
        ("Net, inference", 25),
    ]
    assert len(found["agreement"]["compared"]) == 6 and not found["agreement"]["not_compared"]
    assert device == "cuda" or not found["agreement"]["unchecked_routes"]
    names = ["Net", "Net.conv1", "Net.norm", "Net.mine", "Net.mine.act", "Net.conv2"]
    assert list(watched.modules) == names
    assert watched.modules["Net.conv2"]["location"] == line_of("return self.conv2")
    assert watched.modules["Net.mine.act"]["output_error"] is None  # it stays lazy
    stock, patched = (watched.modules["Net.mine"][side] for side in ("stock", "patched"))
    assert all(side[key] > 0 for side in (stock, patched) for key in ("forward_ms", "backward_ms"))
    assert stock["peak_bytes"] >= 2000 * 8 * 4 > patched["peak_bytes"] > 0


@pytest.mark.parametrize(
    ("planted", "module", "what"),
    [
        ("plant('relu')", "Net.mine", "its output"),
        ("plant('relu', 0.0, rows=1)", "Net.mine", "its output"),
        ("plant('relu', float('nan'), rows=1)", "Net.mine", "its output"),
        ("plant('select', 1.5)", "Net.mine", "the gradient of its input"),
    ],
)
def test_a_wrong_kernel_is_traced_to_its_module(compare, device, planted, module, what):
    done = compare(f"{planted}\n{TRAINS}", steps=2, program=on(device))
    assert done.code == 1 and done.json["agrees"] is False
    assert (done.first["module"], done.first["what"]) == (module, what)
    assert f"RESULTS DIFFER, first at {module} ({line_of('def message')})" in done.out


def test_a_route_that_goes_wrong_late_shows_in_the_last_step(compare):
    done = compare(f"for _ in range(6): train()\nplant('relu')\n{TRAINS}", steps=8)
    assert done.code == 1 and done.first["step"] == "step 8 of Net, training"


def test_weights_that_drift_apart_are_no_disagreement(compare):
    lines = """
while True:
    train()
    model.conv2.lin_l.weight.data += 0.1 * bool(ag.report().accelerated)
"""
    done = compare(lines)
    assert done.json["agrees"] is True and not done.json["agreement"]["not_compared"]


def test_other_samples_are_no_disagreement(compare):
    done = compare(f"if ag.patching.options(): edges = edges[:, 1:]\n{TRAINS}")
    assert done.code == 0 and done.json["agrees"] is None and done.json["speedup"]
    assert "the inputs differ" in done.out


def test_other_draws_inside_a_model_are_no_disagreement(compare):
    lines = """
def draw(*_):
    torch.rand(2 if ag.patching.options() else 1)

model.norm.register_forward_hook(draw)
"""
    done = compare(lines + TRAINS)
    assert done.code == 0 and "the random draws differ" in done.out
    assert done.modules["Net.conv1"]["agrees"] is True


def test_several_models_their_parts_and_two_views_make_one_step(compare):
    lines = """
teacher, head = Net(), nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 1))
while True:
    first = model(x, edges)
    second = model(-x, edges)
    with torch.no_grad():
        target = teacher(x, edges)
    for _ in range(3):
        first = head[0](first)
    nn.MSELoss()(first + second, target).backward()
"""
    done = compare(lines)
    assert done.json["agrees"] and [row["name"] for row in done.json["steps"]] == ["Net, training"]
    tops = [name for name, row in done.modules.items() if row["parent"] is None]
    assert tops == ["Net", "Net#2", "Sequential.0"]


def test_a_loss_over_several_steps_is_not_held_to_aligned_weights(compare):
    lines = """
while True:
    optimizer.zero_grad()
    sum(F.cross_entropy(model(x, edges), y) for _ in range(4)).backward()
    model.conv2.lin_l.weight.data += bool(ag.report().accelerated)
"""
    assert compare(lines, steps=16).json["agrees"] is True


def test_inference_as_a_module_with_arguments_and_an_exit(compare):
    lines = """
assert sys.argv[1:] == ["--steps", "x"] and __name__ == "__main__"
for _ in range(6):
    model.eval()(x, edges)
sys.exit(0)
"""
    done = compare(lines, steps=300, program=["-m", "train", "--steps", "x"])
    assert done.code == 0 and done.json["agrees"] and done.json["speedup"]
    (advice,) = done.json["advice"]
    assert "no_grad" in advice["text"] and advice["location"] == line_of("model.eval()", lines)


def test_a_script_that_patches_and_replays_is_stock_on_one_side(compare):
    lines = """
from adaptive_gnn.replaying import cuda_graphs
from tests.replay.stand_in import StandIn
cuda_graphs.backend = StandIn()
ag.patch()
model(x, edges)
model.forward = lambda x, edges: model.conv2.lin_l(x)  # the CPU's kernels cannot be captured
train = ag.replay(train)
"""
    done = compare(lines + TRAINS, steps=12)
    stock, patched = (done.json[side]["report"] for side in ("stock", "patched"))
    assert stock["accelerated"] == 0 < patched["accelerated"] and "steps" not in stock
    assert "replayed" in [row["how"] for row in patched["steps"]], patched
    assert done.json["agrees"] and done.modules["replay(train)"]["gradient_error"] < 1e-3


@pytest.mark.parametrize("compiled", ["model", "forward"])
def test_what_is_compiled_is_one_row_and_one_graph(compare, compiled):
    lines = f"""
graphs, model = [], SAGEConv(8, 4)
forward = lambda *inputs, layer=model: layer(*inputs)
backend = lambda graph, _: graphs.append(graph) or graph
model = torch.compile({compiled}, backend=backend, fullgraph=True)
while True:
    model(x, edges).square().sum().backward()
    assert len(graphs) == 1
"""
    done = compare(lines)
    assert done.code == 0 and done.json["agrees"], done.out + done.err
    (row,) = done.modules.values()
    assert row["gradient_error"] < 1e-3 and row["patched"]["backward_ms"] > 0


def test_a_slow_loader_and_a_fallback_get_advice(compare):
    lines = """
class Slow(list):
    def __getitem__(self, index):
        time.sleep(0.1)
        return x

def message(self, x_i, x_j):  # slow
    time.sleep(0.02)
    return x_j.cumsum(1)

Mine.message = message
for x in torch.utils.data.DataLoader(Slow(range(99)), batch_size=None, num_workers=1):
    train()
"""
    found = compare(lines, steps=8).json
    advice = {item["location"]: item["text"] for item in found["advice"]}
    assert "loader" in advice[line_of("DataLoader", lines)] and found["agrees"]
    assert "cumsum" in advice[line_of("# slow", lines)]


def test_a_loader_that_stock_lacks_leaves_the_patched_side(compare):
    import torch_geometric.typing as extensions

    if extensions.WITH_PYG_LIB or extensions.WITH_TORCH_SPARSE:
        pytest.skip("stock PyG has a sampler")
    lines = """
from torch_geometric.data import Data
from torch_geometric.loader import NeighborLoader
for batch in NeighborLoader(Data(x, edges, y=y), [3], batch_size=16):
    x, edges, y = batch.x, batch.edge_index, batch.y
    train()
"""
    done = compare(lines)
    assert done.code == 0 and "Stock cannot run the script: ImportError" in done.out
    assert done.json["speedup"] is done.json["agrees"] is done.modules["Net"]["stock"] is None
    assert done.modules["Net"]["patched"]["ms"] > 0 and done.json["patched"]["loader_share"] > 0


@pytest.mark.parametrize(
    ("condition", "action", "code", "message"),
    [
        ("not", "raise torch.OutOfMemoryError('CUDA out of memory')", 0, "runs out of memory"),
        ("not", "import os; os.kill(os.getpid(), 9)", 0, "when memory runs out"),
        ("", "model(x, None)", 1, "fails only with the patch"),
        ("True or", "sys.exit(3)", 2, "Stock fails in step 2: exit status 3"),
    ],
)
def test_a_side_that_fails(compare, condition, action, code, message):
    done = compare(f"train(); train()\nif {condition} ag.patching.options(): {action}\n{TRAINS}")
    assert done.code == code and message in done.out and "watching" not in done.err


def test_a_script_that_catches_the_stop_still_ends(compare):
    lines = """
sys.modules["adaptive_gnn.tools.cli.compared_run"]._SECONDS_TO_LEAVE = 0.1
while True:
    try:
        train()
    except BaseException:
        pass
"""
    assert compare(lines, steps=2).json["patched"]["steps"] == 2


class Elements(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.names, self.text = set(), ""
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        self.names |= {tag, *dict(attributes)}

    def handle_data(self, data):
        self.text += data


def test_names_from_the_script_stay_text(compare, tmp_path):
    name = "</title><script>alert(1)</script><img src=x>{{7*7}}"
    lines = f"Net.__name__ = {name!r} + '\\x1b[2J'\nplant()\n{TRAINS}"
    done = compare(lines, "--html", "out.html", program=["train.py", name])
    page = Elements((tmp_path / "out.html").read_text())
    assert f"{name}\\x1b[2J.conv1" in page.text and "\x1b" not in done.out
    assert page.names.isdisjoint({"script", "img", "link", "src", "href"})


@pytest.mark.parametrize(
    ("script", "message"),
    [("print('hello')", "nothing to compare"), ("1 / 0", "fails stock and patched: ZeroDivision")],
)
def test_a_script_without_steps_is_an_error(compare, script, message):
    done = compare(script, head="")
    assert done.code == 2 and message in done.err and not done.out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "name the script"),
        (["missing.py"], "cannot open 'missing.py'"),
        (["--steps", "0", "train.py"], "at least 1"),
        (["--seed", "-1", "train.py"], "below 2**32"),
        (["--html", "nowhere/out.html", "train.py"], "its folder does not exist"),
        (["--html", ".", "train.py"], "it is a folder"),
        (["--html", "train.py", "train.py"], "must be different files"),
    ],
)
def test_mistakes_are_named_before_anything_runs(compare, arguments, message):
    done = compare("", program=arguments)
    assert done.code == 2 and message in done.err and "twice" not in done.err


def test_dgl_imports_on_the_stock_side_of_the_real_command(python, tmp_path):
    (tmp_path / "train.py").write_text("""
import adaptive_gnn, torch, dgl, dgl.nn
adaptive_gnn.patch(strict=True)
graph, layer = dgl.rand_graph(50, 500), dgl.nn.SAGEConv(4, 4, "mean")
for _ in range(6):
    layer(graph, torch.randn(50, 4)).square().sum().backward()
""")
    done = python("-m", "adaptive_gnn", "compare", "--json", "out.json", "train.py")
    assert done.returncode == 0, done.stdout + done.stderr
    found = json.loads((tmp_path / "out.json").read_text())
    assert found["agrees"] and found["stock"]["report"]["accelerated"] == 0
    assert found["patched"]["report"]["accelerated"] > 0


@pytest.mark.gpu
def test_a_small_step_on_a_gpu_waits_for_the_host(compare):
    lines = f"torch.backends.cuda.matmul.allow_tf32 = True\n{TRAINS}"
    found = compare(lines, steps=45, program=on("cuda")).json
    assert found["agrees"] and found["device"] != "cpu" and found["agreement"]["tolerance"] == 0.01
    for side in (found["stock"], found["patched"]):
        assert 0 < side["host_share"] < 1 and 0 < side["peak_bytes"] < 2**30
    assert any("replay" in item["text"] for item in found["advice"])


@pytest.mark.gpu
def test_a_step_is_still_replayed_on_a_gpu(compare):
    lines = f"model(x, edges)\ntrain = ag.replay(train)\n{TRAINS}"
    done = compare(lines, steps=45, program=on("cuda"))
    calls = {row["how"]: row["calls"] for row in done.json["patched"]["report"]["steps"]}
    assert done.code == 0 and calls["replayed"] >= 20

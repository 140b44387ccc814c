import random
import warnings

import pytest

from adaptive_gnn.planning.selector import choice, locations, rule
from adaptive_gnn.planning.selector import model as model_file
from adaptive_gnn.planning.selector.break_even import BreakEven
from adaptive_gnn.planning.selector.choice import Selector
from adaptive_gnn.planning.selector.features import NAMES
from adaptive_gnn.planning.selector.forest import Tree
from adaptive_gnn.planning.selector.menu import Shape, menu_for
from adaptive_gnn.planning.selector.model import Model, write_model
from adaptive_gnn.planning.selector.problem import digest
from adaptive_gnn.tools.cli import doctor
from tests.support import planted
from tests.support.planted import GPU

pytestmark = pytest.mark.filterwarnings("error")

PROBLEM = planted.problem(degree=100)


@pytest.fixture
def tuned():
    """A model that knows the answer to ``PROBLEM`` alone."""
    schedule = list(menu_for(PROBLEM).cells)[-1]
    model = Model({}, {"reused": {digest(PROBLEM.likeness()): schedule}})
    write_model(locations.tuned_model(GPU), model, [GPU.name], BreakEven(new_edges=5))
    return schedule


def count_calls(monkeypatch, owner, name):
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args: calls.append(args) or original(*args))
    return calls


def decisions_file():
    (path,) = locations.tuned_model(GPU).parent.glob("*.decisions")
    return path


def test_without_any_model_the_rule_answers_in_silence():
    assert Selector(GPU).choose(PROBLEM) == rule.choose(PROBLEM)
    assert not locations.tuned_model(GPU).parent.exists()


def test_similar_batches_share_a_decision(shipped, monkeypatch):
    predictions, selector = count_calls(monkeypatch, Model, "best"), Selector(GPU)
    batches = [
        planted.problem(edges, 10, reused=False) for edges in range(700_000, 1_000_000, 9973)
    ]
    assert len({selector.choose(batch) for batch in batches}) == len(predictions) == 1


def test_a_second_run_loads_no_trees(shipped, model, monkeypatch):
    rng = random.Random(2)
    problems = [PROBLEM, *(planted.random_problem(rng) for _ in range(50))]
    loads = count_calls(monkeypatch, choice, "read_model")
    first, second = (list(map(Selector(GPU).choose, problems)) for _ in range(2))
    assert first == second
    assert first[0] == model.best(PROBLEM, GPU) != rule.choose(PROBLEM)
    assert len(loads) == 1


def test_a_stream_of_graphs_soon_stops_compiling(monkeypatch):
    """With a model that would like another kernel at every degree, each a few percent better."""
    degree, split = NAMES.index("degree"), NAMES.index("split")
    lefts, rights = [1, ~0, ~2], [2, ~1, ~3]
    trees = [
        Tree([degree, split, split], [4.0 * s, s, s], lefts, rights, [0, 0.02, 0.02, 0])
        for s in (1.0, 2.0, 4.0, 8.0, 16.0)
    ]
    model = Model({"once": trees, "reused": trees})
    write_model(locations.tuned_model(GPU), model, [], BreakEven())
    degrees = [2, 6, 12, 24, 48, 96]
    small = [planted.problem(2**16, d, width=4, reused=False) for d in degrees]
    assert len({Shape.of(model.best(problem, GPU)) for problem in small}) == 6
    assert len(set(map(Shape.of, map(Selector(GPU).choose, small)))) == 1
    large = [planted.problem(2**24, d, width=4) for d in degrees]
    assert 1 < len(set(map(Shape.of, map(Selector(GPU).choose, large)))) < 6


def test_a_tuned_model_goes_before_the_shipped_one(shipped, tuned):
    selector = Selector(GPU)
    assert (selector.choose(PROBLEM), selector.break_even.new_edges) == (tuned, 5)


def test_what_was_not_tuned_is_left_to_the_shipped_model(shipped, model, tuned, monkeypatch):
    others = [planted.problem(2**24, degree=3), planted.problem(reused=False)]
    for _ in range(2):
        assert list(map(Selector(GPU).choose, others)) == [model.best(p, GPU) for p in others]
        monkeypatch.setattr(choice, "read_model", None)


def test_decisions_of_another_model_or_gpu_are_ignored(shipped, model, request):
    assert Selector(GPU).choose(PROBLEM) == model.best(PROBLEM, GPU)
    tuned = request.getfixturevalue("tuned")
    assert Selector(GPU).choose(PROBLEM) == tuned != model.best(PROBLEM, GPU)
    other = GPU._replace(name="Other", capability=120)
    assert Selector(other).choose(PROBLEM) == model.best(PROBLEM, other)


def test_a_stale_tuned_model_and_stale_decisions_are_ignored(tuned, model, monkeypatch, request):
    assert Selector(GPU).choose(PROBLEM) == tuned
    for module in (model_file, choice):
        monkeypatch.setattr(module, "VERSION", module.VERSION + 1)
    assert Selector(GPU).choose(PROBLEM) == rule.choose(PROBLEM)
    request.getfixturevalue("shipped")
    assert Selector(GPU).choose(PROBLEM) == model.best(PROBLEM, GPU)


def flip(text, at):
    return text[:at] + bytes([text[at] ^ 1]) + text[at + 1 :]


DAMAGE = {
    "missing": None,
    "empty": lambda text: b"",
    "header flipped": lambda text: flip(text, 30),
    "header alone": lambda text: text.splitlines()[0],
    "cut short": lambda text: text[:-100],
    "trees flipped": lambda text: flip(text, len(text) - 500),
    "lines swapped": lambda text: b"\n".join(text.splitlines()[::-1]),
    "binary": lambda text: bytes(range(256)),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_model_gives_one_warning_and_the_rule(shipped, damage):
    if DAMAGE[damage]:
        shipped.write_bytes(DAMAGE[damage](shipped.read_bytes()))
    else:
        shipped.unlink()
    problems = [PROBLEM, planted.problem(reused=False), PROBLEM]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert list(map(Selector(GPU).choose, problems)) == list(map(rule.choose, problems))
    assert [str(shipped) in str(warning.message) for warning in caught] == [True]
    assert [finding.level for finding in doctor._selector(GPU)] == ["FAIL", "note"]


def test_a_damaged_tuned_model_gives_way_to_the_shipped_one(shipped, model, tuned):
    path = locations.tuned_model(GPU)
    path.write_bytes(path.read_bytes()[:-5])
    selector = Selector(GPU)
    with pytest.warns(RuntimeWarning, match="checksum"):
        assert selector.choose(PROBLEM) == model.best(PROBLEM, GPU)
    assert selector.break_even == BreakEven()


def test_no_damage_to_stored_decisions_changes_an_answer(tuned):
    Selector(GPU).choose(PROBLEM)
    path = decisions_file()
    whole = path.read_bytes()
    for at in range(len(whole)):
        for text in (flip(whole, at), whole[:at]):
            path.write_bytes(text)
            assert Selector(GPU).choose(PROBLEM) == tuned


def test_a_cache_that_cannot_be_written(shipped, model, monkeypatch):
    monkeypatch.setenv("ADAPTIVE_GNN_CACHE", str(shipped))
    assert Selector(GPU).choose(PROBLEM) == model.best(PROBLEM, GPU)


def test_a_model_that_is_replaced_while_in_use(tuned, model):
    selector = Selector(GPU)
    write_model(locations.tuned_model(GPU), model, [GPU.name], BreakEven())
    assert selector.choose(PROBLEM) == model.best(PROBLEM, GPU)


def test_doctor_says_what_the_model_was_trained_on(request):
    def finding(gpu):
        (only,) = doctor._selector(gpu)
        return f"{only.level} {only.detail} {only.fix}"

    assert finding(GPU) == "note no model for Test GPU; a rule picks schedules adaptive-gnn tune"
    request.getfixturevalue("shipped")
    assert finding(GPU).startswith("ok trained on Test GPU")
    assert finding(GPU._replace(name="Other")).startswith("note trained on Test GPU, not on Other")

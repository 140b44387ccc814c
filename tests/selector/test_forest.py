import numpy as np
import pytest

from adaptive_gnn.planning.selector.forest import Forest, Tree
from adaptive_gnn.planning.selector.table import Layout, Table, ceil, least, where
from adaptive_gnn.tools.tuning import boosting

STUMP = Tree([0], [0.5], [~0], [~1], [1.0, 2.0])


def scores_of(trees, candidates):
    count, width = np.shape(candidates)
    table = Table(Layout(list(map(str, range(width)))))
    table.values[:, :count] = np.transpose(candidates)
    return Forest(trees, width).scores(table, count)


def contests(cost, rng, count=100):
    features = rng.integers(-30, 50, (count, 40, 5)).astype(np.float32) / 10
    features[:, :, 0] = features[:, :1, 0]
    return [boosting.Contest(x, cost(x)) for x in features]


@pytest.mark.parametrize("count", [1, 17, 64])
def test_scores_are_lightgbms(count):
    rng = np.random.default_rng(0)
    booster = boosting.boost(contests(lambda x: 2 + np.sin(x[:, 0] * x[:, 3] + x[:, 4]), rng), 25)
    candidates = rng.integers(-40, 60, (count, 5)).astype(np.float32) / 10
    scores = scores_of(boosting.trees_of(booster), candidates)
    np.testing.assert_allclose(scores, booster.predict(candidates), atol=1e-4)


def test_training_learns_differences_within_a_contest_alone():
    def cost(x):
        return np.exp(3 * x[:, 0] + 0.03 * np.abs(x[:, 1] - 2))

    booster = boosting.boost(contests(cost, np.random.default_rng(0)), 40)
    scores = booster.predict([[scale, x, 0, 0, 0] for scale in (-2, 4) for x in (2, 0)])
    np.testing.assert_allclose(scores - scores[0], [0, 0.055, 0, 0.055], atol=0.01)


def test_the_threshold_itself_goes_left():
    assert scores_of([STUMP], [[0.5], [0.5001]]).tolist() == [1, 2]
    # The float32 nearest to 0.1 is above it.
    assert scores_of([STUMP._replace(threshold=[0.1])], [[0.1], [0.0999999]]).tolist() == [2, 1]


def test_trees_without_a_split():
    booster = boosting.boost([boosting.Contest(np.arange(200.0)[:, None], np.ones(200))], 3)
    assert scores_of(boosting.trees_of(booster), [[0]]) == booster.predict([[0]])
    assert scores_of([Tree([], [], [], [], [4.0]), STUMP], [[0]]) == 5
    assert scores_of([], [[0]]) == 0


def test_formulas_build_on_each_other():
    layout = Layout(["a", "b"])
    a, b = layout["a"], layout["b"]
    tiles = layout.define("tiles", ceil(a / b))
    layout.define("mixed", where(a > 6, least(tiles * 2, 7) - b, a + 0.5))
    table = Table(layout)
    table.values[:2, :10] = [range(1, 11), [3] * 10]
    table.derive(10)
    assert table.values[2, :10].tolist() == [1, 1, 1, 2, 2, 2, 3, 3, 3, 4]
    assert table.values[3, :10].tolist() == [1.5, 2.5, 3.5, 4.5, 5.5, 6.5, 3, 3, 3, 4]


@pytest.mark.parametrize(
    "fault",
    [
        {"split_feature": [3]},
        {"split_feature": [-1]},
        {"left_child": [0]},
        {"left_child": [~2]},
        {"right_child": [~0]},
        {"leaf_value": [1.0]},
        {"threshold": []},
    ],
    ids=str,
)
def test_a_malformed_tree_is_never_walked(fault):
    with pytest.raises(ValueError, match="malformed"):
        Forest([STUMP._replace(**fault)], 3)


def test_wrong_sizes():
    table = Table(Layout(["a"]))
    with pytest.raises(ValueError, match="1 to 64"):
        Forest([STUMP], 1).scores(table, 65)
    with pytest.raises(ValueError, match="expected 2 features, got 1"):
        Forest([STUMP], 2).scores(table, 1)

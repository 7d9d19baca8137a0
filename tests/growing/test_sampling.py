import numpy as np
import pytest

import ooboost
from ooboost._ext.survey import hash_rows
from ooboost.draws import Purpose, draw_key
from tests.tables import fit_exactly, mixed_table


@pytest.mark.parametrize("n_rows", [1_003, 150_001])
def test_a_sampled_tree_is_the_tree_of_its_rows(n_rows):
    random = np.random.default_rng(0)
    matrix = random.integers(9, size=(n_rows, 3))
    labels = np.sin(matrix).sum(axis=1) + random.normal(size=n_rows)
    is_drawn = hash_rows(draw_key(5, Purpose.ROWS, 0), 0, n_rows) / 2.0**64 < 0.3
    options = {"max_depth": 3, "intercept": 0}
    sampled = fit_exactly(matrix, labels, subsample=0.3, seed=5, **options)
    assert sampled.ensemble.forest.statistics["n_rows"][0] == is_drawn.sum()
    own = fit_exactly(matrix[is_drawn], labels[is_drawn], **options)
    np.testing.assert_allclose(sampled.predict(matrix), own.predict(matrix), atol=1e-7)


def test_each_round_and_seed_draws_other_rows():
    table = mixed_table(20_000)
    forests = [
        ooboost.train(table, "y", subsample=0.1, n_estimators=20, seed=seed).ensemble.forest
        for seed in (0, 1)
    ]
    counts = np.array([each.statistics["n_rows"][each.trees["start"]] for each in forests])
    assert counts.mean() == pytest.approx(2_000, abs=25)
    assert counts.std() == pytest.approx(np.sqrt(20_000 * 0.1 * 0.9), rel=0.3)
    assert (counts[0] != counts[1]).any()


def test_a_round_that_draws_no_row_adds_nothing():
    model = fit_exactly({"x": [1, 2, 3]}, [1, 2, 6], subsample=1e-9, n_estimators=3)
    assert model.predict({"x": [1, 3]}).tolist() == [3, 3]


def features_by_depth(tree):
    found, nodes = [], np.zeros(1, int)
    while len(nodes := nodes[tree.nodes["left"][nodes] != 0]):
        found.append(set(tree.nodes["feature"][nodes].tolist()))
        nodes = (tree.nodes["left"][nodes][:, None] + [0, 1]).ravel()
    return found


@pytest.mark.parametrize("unit", ["tree", "level", "node"])
def test_features_are_drawn_evenly_for_each_unit(unit):
    random = np.random.default_rng(0)
    matrix = random.normal(size=(2_000, 10))
    options = {f"colsample_by{unit}": 0.25, "max_depth": 5, "n_estimators": 200}
    model = ooboost.train(matrix, matrix.sum(axis=1), learning_rate=0.01, **options)
    trees = [features_by_depth(model.ensemble.forest[index]) for index in range(200)]
    assert (max(len(set.union(*tree)) for tree in trees) == 2) == (unit == "tree")
    assert (max(len(level) for tree in trees for level in tree) == 2) == (unit != "node")
    assert set.union(*(tree[0] for tree in trees)) == set(range(10))


def gradient_sampled(labels, **options):
    column = np.arange(len(labels)) % 4
    options = {"subsample": 0.2, "sampling_method": "gradient", "intercept": 0, **options}
    return fit_exactly({"x": column}, labels, **options), column


@pytest.mark.parametrize("n_rows", [20_000, 150_001])
def test_drawing_by_gradient_takes_its_share_without_bias(n_rows):
    labels = np.random.default_rng(0).standard_t(3, n_rows) + np.arange(n_rows) % 4
    roots = [
        gradient_sampled(labels, seed=seed)[0].ensemble.forest.statistics[0] for seed in range(8)
    ]
    assert np.mean([root["n_rows"] for root in roots]) == pytest.approx(0.2 * n_rows, rel=0.03)
    assert np.mean([root["cover"] for root in roots]) == pytest.approx(n_rows, rel=0.02)


def test_rare_large_gradients_are_all_drawn():
    labels = np.where(np.arange(40_000) % 800 == 3, 100.0, 0.01)
    model, _ = gradient_sampled(labels, subsample=0.02, max_depth=1)
    exact = fit_exactly({"x": np.arange(40_000) % 4}, labels, max_depth=1, intercept=0)
    gains = [each.ensemble.forest.statistics["gain"][0] for each in (model, exact)]
    assert gains[0] == pytest.approx(gains[1], rel=0.2)


def test_leaves_come_from_all_rows_when_drawing_by_gradient():
    labels = np.random.default_rng(0).normal(size=9_000) + np.arange(9_000) % 4
    model, column = gradient_sampled(labels)
    means = [labels[column == value].mean() for value in range(4)]
    assert model.predict({"x": np.arange(4)}) == pytest.approx(means, abs=1e-6)


def test_drawing_by_gradient_when_there_is_none():
    assert gradient_sampled(np.zeros(100))[0].predict({"x": [0]}).tolist() == [0]


@pytest.mark.parametrize(
    "wrong", [{"subsample": 1.0}, {"bootstrap": True}, {"booster": "adaboost"}, {"device": "cuda"}]
)
def test_what_cannot_draw_by_gradient(wrong):
    options = {"subsample": 0.5, "sampling_method": "gradient", **wrong}
    with pytest.raises(ooboost.ParameterError, match="sampling_method='gradient'"):
        ooboost.train(mixed_table(100), "y", **options)

import numpy as np
import pytest
import xgboost

import ooboost
from tests.tables import METHODS, job_for, mixed_table

GRID = np.r_[-np.inf, np.linspace(-3, 3, 60), np.inf]


@pytest.mark.parametrize(
    ("booster", "objective"), [each for each in METHODS if each[1] != "multiclass"]
)
def test_a_monotone_feature_is_so_over_every_sweep(booster, objective):
    table, options = job_for(objective, 2_000, 0, booster)
    options |= {"n_estimators": 6, "max_depth": 7, "min_cat_samples": 10}
    options["tree_method"] = "exact" if len(objective) % 2 else "hist"
    # The labels rise with x only where there is a flag, and never fall with gappy.
    directions = {"x": 1, "gappy": -1}
    model = ooboost.train(table, monotone_constraints=directions, **options)
    free = ooboost.train(table, **options)
    rows = table.take(np.arange(80).repeat(len(GRID)))
    for name, direction in directions.items():
        swept = rows.set_column(rows.column_names.index(name), name, [np.tile(GRID, 80)])
        steps, free_steps = (
            direction * np.diff(each.predict(swept, "margin").reshape(80, -1))
            for each in (model, free)
        )
        assert steps.min() >= 0 > free_steps.min()
        assert name != "x" or steps.max() > 0


@pytest.mark.parametrize(
    "options",
    [{"monotone_constraints": {"f0": 1, "f1": -1}}, {"max_delta_step": 0.4}],
)
def test_bounded_trees_equal_xgboosts(options):
    random = np.random.default_rng(0)
    matrix = random.integers(15, size=(3_000, 3)).astype(float)
    labels = np.sin(matrix / 2).sum(axis=1) + matrix @ [0.1, -0.1, 0] + random.normal(size=3_000)
    options |= {"n_estimators": 5, "max_depth": 4, "learning_rate": 0.3}
    ours = ooboost.train(matrix, labels, intercept=0, **options)
    if "monotone_constraints" in options:
        options["monotone_constraints"] = (1, -1, 0)
    theirs = xgboost.XGBRegressor(base_score=0, **options).fit(matrix, labels)
    np.testing.assert_allclose(ours.predict(matrix), theirs.predict(matrix), atol=1e-4)


@pytest.mark.parametrize("tree_method", ["hist", "exact"])
def test_features_on_a_path_share_a_group(tree_method):
    groups = [{"x", "flag"}, {"x", "colour", "count"}]
    model = ooboost.train(
        mixed_table(5_000),
        "y",
        interaction_constraints=[["x", "fl*"], groups[1]],
        tree_method=tree_method,
        n_estimators=100,
    )
    seen = set()
    for index in range(100):
        paths = {0: frozenset()}
        for node, (_, feature, left, *_) in enumerate(model.ensemble.forest[index].nodes.tolist()):
            if left:
                paths[left] = paths[left + 1] = paths[node] | {model.feature_names[feature]}
        seen |= set(paths.values())
    assert all(len(path) < 2 or any(path <= group for group in groups) for path in seen)
    assert {frozenset(each) for each in (groups[1], {"price"})} <= seen


@pytest.mark.parametrize(
    ("booster", "objective"),
    [("gbtree", "binary"), ("gbtree", "squared_error"), ("forest", "multiclass")],
)
def test_rows_in_a_child_are_counted_exactly(booster, objective):
    table, options = job_for(objective, 40_000, 0, booster)
    options |= {"weight": None, "max_depth": 12, "min_cat_samples": 1, "n_estimators": 4}
    model = ooboost.train(table, min_child_samples=37, **options)
    assert model.ensemble.forest.statistics["n_rows"].min() == 37

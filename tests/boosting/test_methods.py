"""The boosters and losses, against scikit-learn, LightGBM and their definitions."""

import lightgbm
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import ensemble, metrics, tree

import ooboost
from ooboost import DataError, ParameterError
from ooboost.model.dropouts import dropped_rounds
from tests.tables import fit_exactly, job_for, mixed_table


def few_valued(n_classes=0, n_rows=3_000):
    random = np.random.default_rng(0)
    matrix = random.integers(40, size=(n_rows, 4)).astype(float)
    labels = np.sin(matrix / 6).sum(axis=1) + random.normal(0, 0.5, n_rows)
    cuts = np.quantile(labels, np.linspace(0, 1, n_classes + 1)[1:-1])
    return matrix, np.digitize(labels, cuts) if n_classes else labels, random.uniform(1, 2, n_rows)


@pytest.mark.parametrize("n_classes", [0, 2, 4])
def test_one_tree_without_bootstrap_is_a_decision_tree(n_classes):
    matrix, labels, weights = few_valued(n_classes)
    options = {"booster": "forest", "bootstrap": False, "colsample_bynode": 1, "n_estimators": 1}
    options["objective"] = "multiclass" if n_classes > 2 else None
    ours = ooboost.train(matrix, labels, weight=weights, max_depth=4, **options)
    kind = tree.DecisionTreeClassifier if n_classes else tree.DecisionTreeRegressor
    theirs = kind(max_depth=4).fit(matrix, labels, weights)
    expected = theirs.predict_proba(matrix) if n_classes else theirs.predict(matrix)
    np.testing.assert_allclose(
        ours.predict(matrix), expected[:, 1] if n_classes == 2 else expected, atol=1e-6
    )


def test_a_forest_is_the_mean_of_trees_on_bootstrap_samples():
    matrix, labels, _ = few_valued(n_rows=20_000)
    model = ooboost.train(matrix, labels, booster="forest", n_estimators=10, max_depth=5)
    forest, leaves = model.ensemble.forest, model.predict(matrix, "leaf")
    roots = forest.statistics[forest.trees["start"]]
    assert roots["cover"].mean() == pytest.approx(20_000, rel=0.01)
    assert roots["n_rows"].mean() == pytest.approx(20_000 * (1 - np.exp(-1)), rel=0.01)
    means = forest.values[forest.trees["start"] + leaves, 0].mean(axis=1) + labels.mean()
    np.testing.assert_allclose(model.predict(matrix), means, atol=1e-9)


def test_a_forest_of_classes_splits_on_sets_of_levels():
    levels = np.arange(6_000) % 12
    options = {"booster": "forest", "categorical": "level", "max_depth": 2, "n_estimators": 3}
    model = ooboost.train({"level": levels}, np.array(list("abc"))[levels % 3], **options)
    np.testing.assert_allclose(
        model.predict({"level": range(12)}), np.eye(3)[np.arange(12) % 3], atol=1e-9
    )


@pytest.mark.parametrize(("n_classes", "depth"), [(2, 1), (2, 2), (4, 2)])
def test_adaboost_equals_scikit_learns(n_classes, depth):
    matrix, labels, weights = few_valued(n_classes)
    options = {"n_estimators": 15, "learning_rate": 0.7}
    ours = ooboost.train(
        matrix, labels, weight=weights, booster="adaboost", max_depth=depth, **options
    )
    theirs = ensemble.AdaBoostClassifier(tree.DecisionTreeClassifier(max_depth=depth), **options)
    theirs.fit(matrix, labels, weights)
    says = [np.abs(ours.ensemble.forest[index].values).max() for index in range(15)]
    np.testing.assert_allclose(says, theirs.estimator_weights_, rtol=1e-5)
    np.testing.assert_array_equal(ours.predict(matrix, "label"), theirs.predict(matrix))


def test_adaboost_survives_rows_that_it_gets_all_right():
    model = ooboost.train({"x": [1, 2, 3, 4]}, [0, 0, 1, 1], booster="adaboost", n_estimators=200)
    assert model.predict({"x": [1, 4]}).round(9).tolist() == [0, 1]


@pytest.mark.parametrize(
    ("objective", "loss"),
    [("binary", "log_loss"), ("exponential", "exponential"), ("quantile", "quantile")],
)
def test_friedmans_boosting_equals_scikit_learns(objective, loss):
    is_quantile = objective == "quantile"
    matrix, labels, weights = few_valued(0 if is_quantile else 2)
    options = {"n_estimators": 1 if is_quantile else 10, "max_depth": 3}
    own = {"quantile_alpha": 0.9, "intercept": 0} if is_quantile else {}
    ours = ooboost.train(
        matrix,
        labels,
        weight=weights,
        objective=objective,
        booster="friedman",
        reg_lambda=0,
        **options,
        **own,
    )
    if is_quantile:
        theirs = ensemble.GradientBoostingRegressor(loss=loss, init="zero", **options)
        expected = theirs.fit(matrix, labels, weights).predict(matrix)
    else:
        theirs = ensemble.GradientBoostingClassifier(loss=loss, **options)
        expected = theirs.fit(matrix, labels, weights).predict_proba(matrix)[:, 1]
    np.testing.assert_allclose(ours.predict(matrix), expected, atol=1e-5)


@pytest.mark.parametrize("normalize_type", ["tree", "forest"])
def test_dart_follows_its_definition(normalize_type):
    matrix, labels, _ = few_valued()
    options = {"learning_rate": 0.5, "reg_lambda": 0, "max_depth": 3, "intercept": 0}
    dart = {"booster": "dart", "rate_drop": 0.4, "skip_drop": 0.2, "normalize_type": normalize_type}
    model, trees = (
        ooboost.train(matrix, labels, n_estimators=12, **options, **dart),
        np.zeros((0, 3_000)),
    )
    for index, (key, chance, *_) in enumerate(model.ensemble.dropouts.tolist()):
        dropped = dropped_rounds(key, chance, index)
        rest = labels - np.delete(trees, dropped, axis=0).sum(axis=0)
        new = ooboost.train(matrix, rest, n_estimators=1, **options).predict(matrix)
        if len(dropped):
            count = len(dropped) if normalize_type == "tree" else 1
            trees[dropped] *= count / (count + 0.5)
            new /= count + 0.5
        trees = np.vstack([trees, new])
    assert set(model.ensemble.dropouts["chance"]) == {0, 0.4}
    np.testing.assert_allclose(model.predict(matrix), trees.sum(axis=0), atol=1e-5)


def test_dart_with_early_stopping_keeps_the_model_that_was_measured():
    valid = mixed_table(800, seed=1)
    options = {"booster": "dart", "learning_rate": 0.6, "early_stopping_rounds": 8}
    model = ooboost.train(mixed_table(800), "y", valid=valid, **options)
    values = model.history["valid"]["logloss"]
    assert (
        model.evaluate(valid)["logloss"] == min(values) == values[model.n_rounds - 1] != values[-1]
    )


@given(
    seed=st.integers(0, 999), alpha=st.sampled_from([0.05, 0.5, 0.75]), is_weighted=st.booleans()
)
def test_refitted_leaves_have_the_least_quantile_loss(seed, alpha, is_weighted):
    random = np.random.default_rng(seed)
    x, weights = random.integers(4, size=60), random.uniform(0.1, 3, 60) ** is_weighted
    labels = (x * 3 - 4 + random.standard_cauchy(60)).round(seed % 3).astype(np.float32)
    options = {"objective": "quantile", "quantile_alpha": alpha, "intercept": 0, "learning_rate": 1}
    model = ooboost.train({"x": x}, labels, weight=weights, n_estimators=1, **options)
    leaves, found = model.predict({"x": x}, "leaf")[:, 0], model.predict({"x": x})
    for rows in (leaves == leaf for leaf in set(leaves)):
        errors = labels[rows] - np.r_[found[rows][0], labels[rows]][:, None]
        losses = np.maximum(alpha * errors, (alpha - 1) * errors) @ weights[rows]
        assert losses[0] <= losses.min() * (1 + 1e-9)


@pytest.mark.parametrize("has_offset", [False, True])
@pytest.mark.parametrize("objective", ooboost.params.OBJECTIVES[:-2])
def test_the_intercept_has_the_least_loss(objective, has_offset):
    table, options = job_for(objective, 2_000)
    options |= {"n_estimators": 1, "learning_rate": 1e-300, "scale_pos_weight": 1}
    options["offset"] = options["offset"] if has_offset else None
    best = ooboost.train(table, **options).ensemble.origin.intercept[0]
    losses = [
        next(iter(ooboost.train(table, intercept=best + step, **options).evaluate(table).values()))
        for step in (0, -1e-4, 1e-4)
    ]
    assert losses[0] < min(losses[1:])


@pytest.mark.parametrize("objective", ["binary", "exponential"])
def test_scale_pos_weight_is_a_weight(objective):
    matrix, labels, _ = few_valued(2)
    models = [
        ooboost.train(matrix, labels, objective=objective, n_estimators=5, **options)
        for options in ({"scale_pos_weight": 4}, {"weight": 1 + 3 * labels})
    ]
    np.testing.assert_array_equal(models[0].predict(matrix), models[1].predict(matrix))


def test_exposure_and_offset_apply_in_scoring():
    years, shift = np.tile([0.5, 2.0], 100), np.repeat([0, np.log(3)], 100)
    table = {"x": np.zeros(200), "years": years, "shift": shift, "y": 4 * years * np.exp(shift)}
    model = ooboost.train(
        table, "y", objective="poisson", exposure="years", offset="shift", n_estimators=100
    )
    assert model.feature_names == ["x"]
    np.testing.assert_allclose(model.predict(table), table["y"], rtol=1e-6)
    assert model.predict({"x": [0], "shift": [0]}, "rate") == pytest.approx([4])
    assert model.predict({"x": [0]}, offset=[0], exposure=[10]) == pytest.approx([40])
    with pytest.raises(DataError, match="'years'"):
        model.predict({"x": [0], "shift": [0]})
    with pytest.raises(DataError, match=r"row 1.*'years' has 0.*above 0"):
        model.predict({"x": [0], "shift": [0], "years": [0]})


def test_lambdarank_equals_lightgbms():
    matrix, labels, _ = few_valued(5)
    queries = np.sort(np.random.default_rng(0).integers(70, size=3_000))
    options = {"learning_rate": 0.3, "max_depth": 3, "min_child_weight": 0.5, "reg_lambda": 1}
    ours = ooboost.train(
        matrix, labels, objective="lambdarank", group=queries, n_estimators=3, **options
    )
    theirs = lightgbm.LGBMRanker(n_estimators=3, min_child_samples=0, verbose=-1, **options)
    theirs.fit(matrix, labels, group=np.bincount(queries))
    np.testing.assert_allclose(ours.predict(matrix), theirs.predict(matrix), atol=2e-3)


def test_ndcg_equals_scikit_learns():
    labels = few_valued(4)[1]
    rows = {"x": np.random.default_rng(0).permutation(3_000) + 3_000 * (labels > 1)}
    model = fit_exactly(rows, rows["x"], max_bins=3_000)
    found = model.evaluate(rows, ["ndcg", "ndcg@3"], target=labels, group=np.arange(3_000) // 30)
    by_query = 2.0 ** labels.reshape(-1, 30) - 1, rows["x"].reshape(-1, 30)
    assert list(found.values()) == pytest.approx(
        [metrics.ndcg_score(*by_query, k=k) for k in (None, 3)]
    )


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        ([1, 1, 2, 1], "group of row 1 comes again at row 4"),
        ([1, None, 2, 2], "row 2.*needs a group"),
    ],
)
def test_a_group_must_be_together(groups, message):
    with pytest.raises(DataError, match=message):
        ooboost.train({"x": range(4), "q": groups}, [0, 1, 0, 1], group="q", objective="lambdarank")


@pytest.mark.parametrize("objective", ["squared_error", "multiclass"])
def test_an_own_loss_and_metric_give_what_the_built_in_ones_do(objective):
    def shares(margins):
        return np.exp(margins) / np.exp(margins).sum(axis=1, keepdims=True)

    def loss(labels, margins):
        if margins.ndim == 1:
            return margins - labels, np.ones(len(labels))
        return (p := shares(margins)) - np.eye(3)[labels.astype(int)], 1.5 * p * (1 - p)

    def own(labels, scores):
        if scores.ndim == 1:
            return np.abs(scores - labels)
        return scores.argmax(axis=1) == labels

    table, name = (
        mixed_table(20_000, objective),
        "mae" if objective == "squared_error" else "accuracy",
    )
    options = {"weight": "w", "intercept": 0, "n_estimators": 3, "subsample": 0.7, "valid": table}
    ours = ooboost.train(table, "y", objective=loss, metrics=own, **options)
    built_in = ooboost.train(table, "y", metrics=name, **options)
    np.testing.assert_allclose(ours.predict(table), built_in.predict(table, "margin"), atol=1e-6)
    assert ours.history["valid"]["own"] == pytest.approx(built_in.history["valid"][name])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"objective": lambda y, m: m - y}, "must return gradients and hessians"),
        ({"objective": lambda y, m: (m - y, -1)}, "hessians of at least 0"),
        ({"objective": lambda y, m: (m + np.nan, 1)}, "finite gradients"),
        ({"metrics": lambda y, p: 0.5}, "a finite number for each row"),
        ({"callbacks": lambda state: setattr(state, "learning_rate", -1)}, "learning_rate must be"),
    ],
)
def test_a_users_function_that_misbehaves_is_named(options, message):
    with pytest.raises(ParameterError, match=message):
        ooboost.train(mixed_table(100), "y", **options)


def test_callbacks_change_the_rate_and_stop_training(tmp_path):
    table, seen = mixed_table(1_000), []

    def halve(state):
        assert state.model().evaluate(table) == state.metrics["valid"]
        if (state.number, len(seen)) == (2, 1):
            seen.append(None)
            raise KeyboardInterrupt
        seen.append(state.number)
        state.learning_rate /= 2
        return state.number == 3

    options = {"valid": table, "callbacks": [halve], "checkpoint": tmp_path / "saved"}
    options["n_estimators"] = 100
    with pytest.raises(KeyboardInterrupt):
        ooboost.train(table, "y", **options)
    model, again = (ooboost.train(table, "y", **options) for _ in range(2))
    assert (model.stopped_by, again.n_rounds, seen) == ("callback", 3, [1, None, 2, 3])
    expected = None
    for rate in (0.1, 0.05, 0.025):
        expected = ooboost.train(
            table, "y", n_estimators=1, learning_rate=rate, init_model=expected
        )
    np.testing.assert_array_equal(model.predict(table), expected.predict(table))


def test_a_forest_finds_a_small_effect_of_levels_beside_a_large_one():
    rows = {"a": np.arange(4_000) % 2, "level": np.array(list("abcxyz"))[np.arange(4_000) // 2 % 6]}
    labels = 1000 * rows["a"] + 10 * (rows["level"] < "x")
    model = ooboost.train(rows, labels, booster="forest", n_estimators=3)
    np.testing.assert_allclose(model.predict(rows), labels, atol=1e-3)


@pytest.mark.parametrize("objective", ["absolute_error", "squared_error"])
def test_dart_learns_beside_a_huge_label_or_a_huge_base(objective):
    matrix, labels, _ = few_valued()
    far = labels + 1.7e12 if objective == "squared_error" else np.r_[1e20, labels[1:]]
    options = {"booster": "dart", "objective": objective, "n_estimators": 20}
    plain, found = (
        ooboost.train(matrix, each, **options).predict(matrix) for each in (labels, far)
    )
    assert np.corrcoef(plain, found)[0, 1] > 0.98


def test_the_limit_on_a_step_does_not_bind_a_tree_of_gradients():
    matrix, labels, _ = few_valued()
    options = {"booster": "friedman", "objective": "poisson", "n_estimators": 1}
    models = [
        ooboost.train(matrix, 1e4 * (9 + labels), max_delta_step=at, **options) for at in (None, 0)
    ]
    np.testing.assert_array_equal(models[0].predict(matrix), models[1].predict(matrix))


def test_a_sampled_adaboost_trees_say_comes_from_all_the_rows():
    matrix, labels, _ = few_valued(2)
    model = ooboost.train(
        matrix, labels, booster="adaboost", max_depth=6, subsample=0.1, n_estimators=1
    )
    right = model.evaluate(matrix, target=labels)["accuracy"]
    assert np.abs(model.predict(matrix, "margin")) == pytest.approx(np.log(right / (1 - right)))

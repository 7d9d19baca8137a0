"""Contributions, importance, dependence and descriptions, against naive ways of getting them."""

import itertools
import math

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import log_loss

import ooboost
from tests.tables import METHODS, job_for, mixed_table

TABLE = mixed_table(3000).drop_columns("w")
MODEL = ooboost.train(TABLE, "y", n_estimators=20, max_depth=4)


def goes_left(node, value):
    if node["left_levels"] is not None:
        is_known = value in node["left_levels"] + node["right_levels"]
        return value in node["left_levels"] if is_known else node["missing_left"]
    return node["missing_left"] if value is None else value < node["threshold"]


def expected(nodes, at, row, known):
    """A tree's value when only some features are known, from its rows in the tree table."""
    node = nodes[at]
    if node["left"] is None:
        return np.array(node["value"])
    if node["feature"] in known:
        side = "left" if goes_left(node, row[node["feature"]]) else "right"
        return expected(nodes, node[side], row, known)
    children = node["left"], node["right"]
    values = [expected(nodes, each, row, known) for each in children]
    return np.average(values, axis=0, weights=[nodes[each]["cover"] for each in children])


def shapley_values(nodes, row, names):
    subsets = [s for n in range(len(names) + 1) for s in itertools.combinations(names, n)]
    worth = {frozenset(each): expected(nodes, 0, row, each) for each in subsets}
    return np.array(
        [
            sum(
                (worth[known | {name}] - worth[known]) / math.comb(len(names) - 1, len(known))
                for known in worth
                if name not in known
            )
            / len(names)
            for name in names
        ]
    )


@pytest.mark.parametrize(
    "options",
    [
        {"max_depth": 1},
        {"max_depth": 4, "min_cat_samples": 10},
        {"grow_policy": "leafwise", "max_leaves": 40, "cat_penalty": 0, "min_cat_samples": 5},
        {"max_depth": 9, "features": ["gappy", "colour", "shop"], "cat_penalty": 0},
    ],
)
def test_contributions_are_shapley_values(options):
    model = ooboost.train(TABLE, "y", n_estimators=2, **options)
    rows = mixed_table(9, seed=3).to_pylist()
    rows[0] |= {"gappy": None, "colour": None}
    rows[1] |= {"shop": "unseen", "x": None}
    rows[2] |= {"x": math.inf, "shop": None}
    nodes = model.tree_table().to_pylist()
    trees = [list(each) for _, each in itertools.groupby(nodes, lambda node: node["tree"])]
    found = model.predict(pa.Table.from_pylist(rows), "contributions")
    for row, own in zip(rows, found, strict=True):
        brute = sum(shapley_values(tree, row, model.feature_names) for tree in trees)
        np.testing.assert_allclose(own[:-1], brute, atol=1e-12)


@pytest.mark.parametrize(("booster", "objective"), METHODS)
def test_contributions_add_up_to_the_margin(booster, objective):
    table, options = job_for(objective, 700, booster=booster)
    model = ooboost.train(table, **options, n_estimators=4, max_depth=5)
    output = "response" if booster == "forest" else "margin"
    sums = model.predict(table, "contributions").sum(axis=-1)
    np.testing.assert_allclose(sums, model.predict(table, output), atol=1e-9)


@given(st.integers(0, 2**32), st.integers(1, 150), st.integers(1, 3))
def test_sparse_rows_contribute_as_dense_ones_on_any_threads(seed, n_rows, n_threads):
    matrix = scipy.sparse.random(200, 30, 0.2, "csr", rng=seed)
    labels = np.random.default_rng(seed).normal(size=200)
    model = ooboost.train(matrix, labels, n_estimators=2, max_depth=0, n_threads=1)
    found = model.predict(matrix[:n_rows], "contributions", n_threads=n_threads)
    assert np.array_equal(found, model.predict(matrix.toarray(), "contributions")[:n_rows])
    np.testing.assert_allclose(found.sum(axis=1), model.predict(matrix[:n_rows]), atol=1e-12)


def test_contributions_stream_to_a_file_by_feature_and_class(tmp_path):
    table = mixed_table(500, "multiclass")
    model = ooboost.train(table, "y", features=["x", "colour"], n_estimators=3)
    model.predict_to(table, tmp_path / "shap.parquet", keep="w", output="contributions")
    written = pq.read_table(tmp_path / "shap.parquet")
    assert written.column_names[:4] == [
        "w",
        "contribution_x_low",
        "contribution_colour_low",
        "bias_low",
    ]
    found = model.predict(table, "contributions")
    assert np.array_equal(np.column_stack(written.columns[1:]), found.reshape(500, 9))


def test_importance_adds_up_the_splits():
    splits = MODEL.tree_table().to_pandas().groupby("feature")
    totals = {"gain": splits["gain"].sum(), "cover": splits["cover"].sum(), "splits": splits.size()}
    for kind, own in totals.items():
        found = MODEL.feature_importance(kind)
        assert found == pytest.approx(own.to_dict())
        assert list(found.values()) == sorted(found.values(), reverse=True)
    sizes = np.abs(MODEL.predict(TABLE, "contributions")).mean(axis=0)
    found = MODEL.feature_importance("contributions", TABLE, n_rows=3000)
    assert found == pytest.approx(dict(zip(MODEL.feature_names, sizes, strict=False)))


def test_permutation_importance_is_the_rise_in_held_out_loss():
    held, random = mixed_table(20_000, seed=1), np.random.default_rng(0)
    found, before = MODEL.feature_importance("permutation", held), MODEL.evaluate(held)["logloss"]
    for name, rise in found.items():
        shuffled = held.drop_columns(name).append_column(
            name, held[name].take(random.permutation(20_000))
        )
        assert rise == pytest.approx(
            log_loss(held["y"], MODEL.predict(shuffled)) - before, abs=0.004
        )
    by_auc = MODEL.feature_importance("permutation", held, metric="auc", n_rows=5000)
    assert by_auc[next(iter(found))] > 0.03


def test_a_sample_does_not_depend_on_files_and_keeps_queries_whole(tmp_path):
    table, options = job_for("lambdarank", 3000)
    model = ooboost.train(table, **options, n_estimators=5)
    for number in range(3):
        pq.write_table(table.slice(1000 * number, 1000), tmp_path / f"{number}.parquet")
    found = model.feature_importance("permutation", tmp_path, n_rows=1200)
    assert found == model.feature_importance("permutation", table, n_rows=1200)
    assert max(found.values()) > 0.01


@pytest.mark.parametrize("name", ["gappy", "colour", "flag"])
def test_partial_dependence_is_the_mean_with_the_feature_set(name):
    rows = TABLE.slice(0, 500)
    found = MODEL.partial_dependence(rows, name, n_points=5)
    assert len(found.values) == (2 if name == "flag" else 6)
    assert (found.values[-1] is None) == (name != "flag")
    for value, mean in zip(found.values, found.means, strict=True):
        column = pa.array([value] * 500, rows[name].type)
        assert mean == pytest.approx(
            MODEL.predict(rows.drop_columns(name).append_column(name, column)).mean()
        )


def test_a_tree_reads_as_its_splits():
    columns = {"age": [20.0, 30, 40, 50, np.nan, np.nan], "job": list("aabbcc")}
    options = {"n_estimators": 1, "learning_rate": 1, "reg_lambda": 0, "intercept": 0}
    model = ooboost.train(columns, [1.0, 2, 5, 5, 1, 1], **options)
    assert model.tree_text().splitlines() == [
        "Tree 0 (round 1): 6 rows",
        "  age < 35 or missing: 4 rows",
        "    age < 25 or missing: 3 rows -> +1",
        "    age >= 25: 1 rows -> +2",
        "  age >= 35: 2 rows -> +5",
    ]
    model = ooboost.train(
        columns, [1.0, 1, 7, 7, 1, 1], features="job", objective="squared_error", **options
    )
    assert "  job in {b}: 2 rows -> +7\n  job not in {b}: 4 rows -> +1" in model.tree_text()


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda: MODEL.feature_importance("weight"), "kind must be one of"),
        (lambda: MODEL.feature_importance("permutation"), "needs data"),
        (lambda: MODEL.feature_importance("gain", TABLE), "takes no data"),
        (lambda: MODEL.feature_importance("permutation", TABLE.drop_columns("y")), "no column 'y'"),
        (lambda: MODEL.partial_dependence(TABLE, "prize"), "Did you mean 'price'"),
        (lambda: MODEL.partial_dependence(TABLE, "x", n_rows=0), "n_rows must be"),
        (lambda: MODEL.partial_dependence(TABLE.slice(0, 0), "x"), "no rows"),
        (lambda: MODEL.tree_text(20), "from 0 to 19"),
    ],
)
def test_mistakes_are_named(ask, message):
    with pytest.raises(ooboost.OOBoostError, match=message):
        ask()

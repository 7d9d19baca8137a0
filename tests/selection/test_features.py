"""Feature selection, and training on some of a store's features."""

import numpy as np
import pytest
import scipy.sparse

import ooboost
from ooboost.boosting.site import Site, sum_store
from ooboost.params import Params
from ooboost.resources import Resources
from ooboost.store.shadows import Shadows
from tests.tables import mixed_table

pytestmark = pytest.mark.usefixtures("one_thread")

REAL = ["x", "gappy", "flag", "count", "price", "colour", "shop"]


def columns_of(table):
    return dict(zip(table.column_names, table.columns, strict=True))


@pytest.mark.parametrize("objective", ["squared_error", "binary"])
def test_planted_noise_goes_and_the_rest_stays(objective):
    table, random = mixed_table(12_000, objective), np.random.default_rng(1)
    noise = {f"noise_{n}": table[REAL[n % 7]].take(random.permutation(12_000)) for n in range(20)}
    found = ooboost.select_features(columns_of(table) | noise, "y", weight="w")
    assert found.kept[:7] == REAL
    assert len(found.dropped) >= 18
    assert found.model.feature_names == found.kept


def test_duplicates_are_found_whatever_their_scale_sign_or_spelling():
    random = np.random.default_rng(0)
    x, other, codes = (
        random.normal(size=5000),
        random.normal(size=5000),
        random.integers(30, size=5000),
    )
    gappy = np.where(other > 1, np.nan, random.normal(size=5000))
    columns = {
        "x": x,
        "exp": np.exp(x),
        "minus": -x,
        "near": x + other / 100,
        "akin": x + other / 5,
    }
    columns |= {"code": codes, "name": np.char.add("n", (codes * 7 % 30).astype(str))}
    columns |= {"coarse": (codes // 2).astype(str), "gappy": gappy, "twice": -2 * gappy}
    columns |= {"filled": np.nan_to_num(gappy), "one": np.ones(5000), "two": np.full(5000, 2)}
    found = ooboost.select_features(columns, x, steps="duplicates", n_estimators=1)
    originals = {"exp": "x", "minus": "x", "near": "x", "name": "code", "twice": "gappy"}
    assert found.dropped == {name: f"duplicate of {each}" for name, each in originals.items()}


def test_unused_features_go_and_constraints_follow_the_rest():
    x = np.random.default_rng(0).integers(5, size=(500, 6)).astype(float)
    found = ooboost.select_features(
        *(x, x[:, 1] + 9 * x[:, 4]),
        steps="unused",
        n_estimators=8,
        max_depth=1,
        learning_rate=0.5,
        monotone_constraints={"f0": 1, "f4": 1},
        interaction_constraints=[["f0", "f1"], ["f2"]],
    )
    assert found.kept == ["f1", "f4"]
    assert set(found.dropped.values()) == {"never split on"}
    assert found.model.params["monotone_constraints"] == {"f4": 1}
    assert np.corrcoef(found.model.predict(x), x[:, 4])[0, 1] > 0.9


def test_pure_noise_leaves_nothing():
    random = np.random.default_rng(0)
    found = ooboost.select_features(random.normal(size=(2000, 4)), random.normal(size=2000))
    assert (found.kept, found.model) == ([], None)


def test_a_sparse_table_is_selected_from():
    matrix = scipy.sparse.random(4000, 1500, 0.01, "csr", rng=0)
    labels = matrix[:, [3, 700]].sum(axis=1).A1 + np.random.default_rng(0).normal(0, 0.02, 4000)
    found = ooboost.select_features(matrix, labels, n_estimators=30, max_depth=3, n_shuffles=3)
    assert {"f3", "f700"} <= set(found.kept)
    assert len(found.kept) < 10


@pytest.mark.parametrize("method", ["hist", "exact"])
def test_shadows_are_spread_like_their_features_and_leave_those_alone(method, tmp_path):
    store = ooboost.prepare(mixed_table(9000), tmp_path / "store", "y", tree_method=method)
    store.append(mixed_table(5000, seed=1))
    narrow, resources = store.with_features(np.array([1, 2, 5, 6])), Resources(Params())
    sums = next(sum_store(narrow, Site(resources), [7]))
    with Shadows(narrow, sums[1], [0, 1, 2, 3]).beside(narrow, 0, resources) as shadowed:
        own, shadows = np.split(next(sum_store(shadowed, Site(resources), [7])), 2, axis=1)
    assert np.array_equal(own, sums)
    assert (np.abs(shadows[1] - sums[1]) <= 5 * np.sqrt(sums[1])).all()
    assert not np.array_equal(shadows[0], sums[0])


@pytest.mark.parametrize("method", ["hist", "exact"])
def test_a_store_trains_on_some_features_as_their_own_table_would(method, tmp_path):
    table, options = mixed_table(3000), {"n_estimators": 5, "tree_method": method}
    store = ooboost.prepare(table, tmp_path / "store", "y", tree_method=method)
    model = ooboost.train(store, drop=["x", "co*"], **options)
    alone = ooboost.train(table, "y", drop=["x", "co*"], **options)
    assert model.feature_names == alone.feature_names
    assert np.array_equal(model.predict(table), alone.predict(table))
    more = [ooboost.train(each, init_model=model, n_estimators=2) for each in (store, table)]
    assert np.array_equal(more[0].predict(table), more[1].predict(table))
    with pytest.raises(ooboost.DataError, match="Did you mean 'price'"):
        ooboost.train(store, features=["prize"])


@pytest.mark.parametrize(("n_rows", "blank"), [(150, None), (4000, np.nan), (4000, 0.0)])
def test_few_rows_or_shared_blanks_do_not_make_duplicates(n_rows, blank):
    matrix = np.random.default_rng(0).normal(size=(n_rows, 4))
    matrix[80:] = matrix[80:] if blank is None else blank
    columns = {f"x{at}": matrix[:, at] for at in range(4)} | {"again": 3 * matrix[:, 1]}
    found = ooboost.select_features(columns, np.arange(n_rows), steps="duplicates", n_estimators=1)
    assert found.dropped == {"again": "duplicate of x1"}


def test_a_feature_of_the_latest_rows_alone_is_kept():
    x, late, noise = np.random.default_rng(0).normal(size=(3, 1500))
    late[:1100] = 0
    options = {"time": np.arange(1500), "n_estimators": 30, "early_stopping_rounds": 3}
    found = ooboost.select_features({"x": x, "late": late}, x + 5 * late + noise, **options)
    assert found.kept == ["x", "late"]

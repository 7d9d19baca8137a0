"""Adding rounds to a model."""

import random

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st

import ooboost
from ooboost import DataError, ParameterError
from ooboost.boosting.booster import Booster
from ooboost.params import ROLES
from tests.tables import (
    METHODS,
    OBJECTIVES,
    SAMPLING,
    job_for,
    margins_of,
    mixed_table,
    saved_bytes,
)


@pytest.mark.parametrize("policy", ["depthwise", "leafwise"])
@pytest.mark.parametrize(("booster", "objective"), METHODS)
@settings(max_examples=3)
@given(seed=st.integers(0, 10**6))
def test_a_plus_b_rounds_equal_one_run(tmp_path, booster, objective, policy, seed):
    draws = random.Random(f"{booster} {objective} {policy} {seed}")
    rounds = draws.randint(1, 4), draws.randint(1, 4)
    data, options = job_for(objective, draws.choice([200, 3_000, 3_000, 40_000]), seed, booster)
    is_exact = draws.random() < 0.4 and (objective != "multiclass" or booster in ("gbtree", "dart"))
    options |= {"seed": seed, "tree_method": "exact" if is_exact else "hist"}
    if draws.random() < 0.5:
        columns = {
            name: each for name, each in options.items() if name in ROLES or name == "tree_method"
        }
        data = ooboost.prepare(data, tmp_path / "store", seed=seed, **columns)
    again = {"valid": job_for(objective, 300, seed + 1, booster)[0]} if draws.random() < 0.5 else {}
    if objective == "custom":
        again |= {"objective": options["objective"], "metrics": "mae"}
    if objective != "multiclass" and draws.random() < 0.3:
        options |= {"monotone_constraints": {"x": 1}, "min_child_samples": 9}
    options |= {"grow_policy": policy, **SAMPLING, **again}
    whole = ooboost.train(data, n_estimators=sum(rounds), **options)
    ooboost.train(data, n_estimators=rounds[0], **options).save(tmp_path / "first.oob")
    continued = ooboost.train(
        data, init_model=tmp_path / "first.oob", n_estimators=rounds[1], n_threads=3, **again
    )
    assert saved_bytes(continued, tmp_path) == saved_bytes(whole, tmp_path)
    cut = saved_bytes(whole.truncate(rounds[0]), tmp_path)
    assert cut == (tmp_path / "first.oob").read_bytes()


@pytest.fixture
def margins(monkeypatch):
    """The training margins of the last job, before and after its rounds."""
    seen, run = [], Booster.run

    def recording(booster):
        before = margins_of(booster.shard)
        ensemble = run(booster)
        seen[:] = before, margins_of(booster.shard)
        return ensemble

    monkeypatch.setattr(Booster, "run", recording)
    return seen


def assert_continues(model, data, rows, margins, **options):
    more = ooboost.train(data, init_model=model, n_estimators=3, **options)
    for each, own in zip((model, more), margins, strict=True):
        np.testing.assert_array_equal(each.predict(rows, "margin").reshape(own.shape), own)
    np.testing.assert_array_equal(more.predict(rows, n_rounds=model.n_rounds), model.predict(rows))
    return more


def drifted(n_rows, objective, seed):
    """With other ranges, new levels that sort first, and its columns in another order."""
    table = mixed_table(n_rows, objective, seed)
    table = table.set_column(0, "x", pc.add(pc.multiply(table["x"], 3), 1))
    table = table.set_column(6, "shop", pc.replace_substring(table["shop"], "shop 2", "a new "))
    return table.select(table.column_names[::-1])


@pytest.mark.parametrize("objective", OBJECTIVES)
@pytest.mark.parametrize("way", ["table", "stream", "files", "store"])
def test_starting_margins_on_new_data_are_those_of_scoring(tmp_path, margins, objective, way):
    model = ooboost.train(mixed_table(9_000, objective), "y", weight="w", n_estimators=6)
    before = saved_bytes(model, tmp_path)
    rows = data = drifted(5_000, objective, seed=1)
    if way == "stream":
        data = iter(rows.to_batches(700))
    elif way != "table":
        data = [tmp_path / "a.parquet", tmp_path / "b.parquet"]
        pq.write_table(rows[:1_000], data[0])
        pq.write_table(rows[1_000:], data[1])
    if way == "store":
        data = ooboost.prepare(data, tmp_path / "store", "y", weight="w")
    valid = drifted(800, objective, seed=2)
    more = assert_continues(model, data, rows, margins, valid=valid)
    assert saved_bytes(model, tmp_path) == before
    ((metric, values),) = more.history["valid"].items()
    assert values[:6] == [None] * 6
    assert values[8:] == [more.evaluate(valid)[metric]]
    shop = next(each for each in more.ensemble.schema.features if each.name == "shop")
    assert {"a new 10", "shop 210"} <= set(shop.levels)


@pytest.mark.parametrize(("booster", "objective"), [("dart", "poisson"), ("gbtree", "tweedie")])
def test_offsets_and_dropouts_continue_on_new_data(margins, booster, objective):
    table, options = job_for(objective, 5_000, 0, booster)
    model, rows = ooboost.train(table, n_estimators=6, **options), job_for(objective, 3_000, 1)[0]
    more = ooboost.train(rows, init_model=model, n_estimators=6)
    for each, own in zip((model, more), margins, strict=True):
        np.testing.assert_array_equal(each.predict(rows, "margin"), own[:, 0])
    np.testing.assert_array_equal(more.predict(rows, n_rounds=6), model.predict(rows))


def test_sparse_rows_continue(margins):
    def draw(seed):
        matrix = scipy.sparse.random(3_000, 1_500, 0.02, "csr", rng=seed)
        return matrix, np.asarray(matrix[:, :40].sum(axis=1)).ravel()

    matrix, labels = draw(1)
    assert_continues(
        ooboost.train(*draw(0), n_estimators=5), matrix, matrix, margins, target=labels
    )


def test_a_store_with_other_level_codes_needs_no_source(tmp_path, margins):
    def table(levels):
        codes = np.arange(4_000) % len(levels)
        return {"level": np.array(levels)[codes], "n": codes % 3, "y": np.sin(codes)}

    model = ooboost.train(table(list("cdefghijkl")), "y", n_estimators=5)
    rows = table(list("abdfhjlmnopqrstuv"))
    store = ooboost.prepare(dict(reversed(rows.items())), tmp_path / "store", "y")
    more = assert_continues(model, store, rows, margins)
    old = table(list("cdefghijkl"))
    np.testing.assert_array_equal(more.predict(old, n_rounds=5), model.predict(old))


def test_a_level_that_a_store_took_for_rare_is_read_again(tmp_path, margins):
    def table(counts):
        codes = np.repeat(np.arange(300), counts)
        return pa.table({"level": codes.astype(str), "y": (codes == 7) * 9.0 + codes % 2})

    model = ooboost.train(table(30), "y", n_estimators=3)
    rows = table(np.where(np.arange(300) == 7, 2, 9))
    with pytest.raises(DataError, match=r"bins of 'level'.*cannot follow"):
        ooboost.train(ooboost.prepare(rows, tmp_path / "store", "y"), init_model=model)
    pq.write_table(rows, tmp_path / "rows.parquet")
    store = ooboost.prepare(tmp_path / "rows.parquet", tmp_path / "store", "y")
    assert_continues(model, store, rows, margins)


def test_bins_that_cannot_follow_the_model_are_never_used_in_its_place(tmp_path):
    model = ooboost.train(mixed_table(2_000), "y", n_estimators=3)
    pq.write_table(mixed_table(2_000, seed=1), tmp_path / "rows.parquet")
    store = ooboost.prepare(tmp_path / "rows.parquet", tmp_path / "store", "y")
    (tmp_path / "rows.parquet").unlink()
    with pytest.raises(DataError, match="cannot follow the splits of init_model"):
        ooboost.train(store, init_model=model)


def test_early_stopping_counts_rounds_from_the_first_tree():
    table, valid = mixed_table(1_500), mixed_table(1_500, seed=1)
    first = ooboost.train(table, "y", valid=valid, n_estimators=10, max_depth=3)
    more = ooboost.train(table, init_model=first, valid=valid, early_stopping_rounds=3)
    values = more.history["valid"]["logloss"]
    assert values[:10] == first.history["valid"]["logloss"]
    assert more.n_rounds == np.argmin(values) + 1 == len(values) - 3 > 10
    assert more.evaluate(valid)["logloss"] == values[more.n_rounds - 1]
    worse = {"learning_rate": 5, "max_depth": 9, "early_stopping_rounds": 2}
    assert ooboost.train(table, init_model=more, valid=valid, **worse).n_rounds == more.n_rounds


@pytest.mark.parametrize("as_numbers", [False, True])
@pytest.mark.parametrize("from_store", [False, True])
def test_a_model_keeps_its_classes(tmp_path, margins, from_store, as_numbers):
    def data(*classes):
        labels = np.resize(classes, 900)
        rows = {"x": labels * 2, "y": labels if as_numbers else np.array(list("abcd"))[labels]}
        return rows, ooboost.prepare(rows, tmp_path / "store", "y") if from_store else rows

    model = ooboost.train(data(0, 1, 2)[1], "y", objective="multiclass", n_estimators=2)
    rows, two = data(0, 2)
    if from_store:
        pq.write_table(pa.table(rows), tmp_path / "rows.parquet")
        two = ooboost.prepare(tmp_path / "rows.parquet", tmp_path / "store", "y")
    more = assert_continues(model, two, rows, margins)
    assert more.classes == model.classes
    np.testing.assert_array_equal(more.predict(rows, "label"), rows["y"])
    with pytest.raises(DataError, match=r"a class that init_model lacks: (3|'d')\."):
        ooboost.train(data(0, 3)[1], init_model=model)


def test_parameters_default_to_the_models_and_may_change():
    table = mixed_table(2_000)
    options = {"learning_rate": 0.3, "max_depth": 2, "drop": "x", "missing": {"count": 0}}
    first = ooboost.train(table, "y", n_estimators=2, **options)
    more = ooboost.train(table, init_model=first, max_depth=4, subsample=0.5)
    assert more.params == {**first.params, "max_depth": 4, "subsample": 0.5, "n_estimators": 102}
    assert more.ensemble.schema == first.ensemble.schema
    assert ooboost.train(table, "y", init_model=first, n_estimators=1, **options).n_rounds == 3


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"objective": "squared_error"}, ParameterError, "objective='binary', which cannot change"),
        ({"positive_label": 0}, ParameterError, "positive_label=1, which cannot change to 0"),
        ({"booster": "dart"}, ParameterError, "booster='gbtree'"),
        ({"offset": "w"}, ParameterError, "offset=None"),
        ({"monotone_constraints": {"x": 1}}, ParameterError, "monotone_constraints=None"),
        ({"intercept": 3}, ParameterError, "intercept="),
        ({"missing": -1}, ParameterError, "missing="),
        ({"drop": "x"}, ParameterError, "'x' is a feature of init_model"),
        ({"weight": "price"}, ParameterError, "'price' is a feature of init_model"),
        ({"features": "*"}, ParameterError, "'w' is not a feature of init_model"),
        ({"categorical": "count"}, ParameterError, "'count' is numeric in init_model"),
        ({"init_model": {}}, ParameterError, "must be an ooboost model or its path"),
        ({"data": mixed_table(50).drop_columns("flag")}, DataError, "'flag'"),
        ({"data": mixed_table(50, "squared_error")}, DataError, "a class that init_model lacks"),
    ],
)
def test_a_conflict_is_named(options, error, message):
    table = mixed_table(300)
    model = ooboost.train(table, "y", drop="w", n_estimators=1)
    with pytest.raises(error, match=message):
        ooboost.train(**{"data": table, "init_model": model, **options})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"drop": ["w", "x"]}, "'x' is a feature of init_model, but not of the store"),
        ({"drop": "w", "categorical": "count"}, "'count' is read as number by init_model"),
        ({"drop": "w", "missing": 0}, "missing="),
        ({"weight": "w"}, "has weight=None, and the store has weight='w'"),
    ],
)
def test_a_store_with_other_columns_is_refused(tmp_path, options, message):
    table = mixed_table(300)
    model = ooboost.train(table, "y", drop="w", n_estimators=1)
    with pytest.raises(ooboost.OOBoostError, match=message):
        ooboost.train(ooboost.prepare(table, tmp_path / "store", "y", **options), init_model=model)


@pytest.mark.parametrize("n_rounds", [0, 4, -1, 1.5, "all"])
def test_only_rounds_that_a_model_has_can_be_asked_for(n_rounds):
    table = mixed_table(300)
    with pytest.raises(ParameterError, match="from 1 to the model's 3"):
        ooboost.train(table, "y", n_estimators=3).predict(table, n_rounds=n_rounds)

import json

import numpy as np
import onnx
import pandas as pd
import pytest
import xgboost
from hypothesis import given
from hypothesis import strategies as st

import ooboost
from ooboost import ParameterError
from ooboost.model.exchange.to_xgboost import float32_thresholds
from scripts import exchange
from scripts.exchange import gap, score_onnx, score_xgboost
from tests.tables import METHODS, REAL_DATA, job_for, mixed_table, needs_real_data

pytestmark = pytest.mark.usefixtures("one_thread")


def as_float32(table):
    frame = table.to_pandas()
    return frame.astype(dict.fromkeys(frame.select_dtypes("float"), np.float32))


def exported(model, folder, **options):
    for name in ("m.json", "m.onnx"):
        model.export(folder / name, **options)
    onnx.checker.check_model(str(folder / "m.onnx"), full_check=True)
    return folder / "m.json", folder / "m.onnx"


@pytest.mark.parametrize(
    ("booster", "objective"),
    [each for each in METHODS if each[0] not in ("dart", "friedman")] + [("dart", "multiclass")],
)
def test_every_method_scores_the_same_elsewhere(booster, objective, tmp_path):
    table, options = job_for(objective, 1500, booster=booster)
    model = ooboost.train(table, n_estimators=5, max_depth=4, min_cat_samples=10, **options)
    rows = as_float32(job_for(objective, 500, seed=1, booster=booster)[0])
    ours = model.predict(rows)
    as_json, as_onnx = exported(model, tmp_path)
    np.testing.assert_allclose(score_onnx(as_onnx, rows), ours, rtol=1e-5, atol=1e-6)
    shifts = None
    if "offset" in options:
        shifts = rows["shift"] * (2 if objective == "exponential" else 1)
        shifts += np.log(rows["years"]) if "exposure" in options else 0
    theirs = score_xgboost(as_json, model, rows, shifts)
    np.testing.assert_allclose(theirs, ours, rtol=1e-5, atol=2e-6)


def test_xgboost_differs_only_by_adding_in_float32(tmp_path):
    table, options = job_for("gamma", 1500)
    del options["offset"], options["exposure"]
    model, rows = ooboost.train(table, n_estimators=30, **options), as_float32(table)
    forest = model.ensemble.forest
    leaves = forest.values[model.predict(rows, "leaf") + forest.trees["start"], 0]
    leaves[:, 0] += model.ensemble.origin.intercept
    model.export(tmp_path / "m.json")
    theirs = score_xgboost(tmp_path / "m.json", model, rows, output_margin=True)
    np.testing.assert_array_equal(theirs, leaves.astype(np.float32).cumsum(axis=1)[:, -1])
    shares = score_xgboost(tmp_path / "m.json", model, rows, pred_contribs=True)
    np.testing.assert_allclose(shares, model.predict(rows, "contributions"), atol=1e-5)


@given(st.floats(allow_nan=False), st.integers(-2, 2))
def test_every_float32_takes_the_same_branch(threshold, steps):
    (rounded,) = float32_thresholds(np.array([threshold]))
    value = rounded
    with np.errstate(over="ignore"):
        for _ in range(abs(steps)):
            value = np.nextafter(value, np.float32(steps * np.inf))
    assert (value < rounded) == (float(value) < threshold)


def test_extreme_and_neighbouring_values(tmp_path):
    largest, one = np.finfo(np.float32).max, np.float32(1)
    values = [-np.inf, -largest, -1e-45, 0, 1e-45, 1, np.nextafter(one, 2 * one), largest, np.inf]
    x = np.array([*values, np.nan], np.float32)[:, None]
    settings = {"n_estimators": 1, "learning_rate": 1, "reg_lambda": 0, "max_depth": 0}
    model = ooboost.train(x, np.arange(10.0), **settings)
    as_json, as_onnx = exported(model, tmp_path)
    np.testing.assert_allclose(score_onnx(as_onnx, {"input": x}), np.arange(10), atol=1e-5)
    taken = ~np.isinf(x[:, 0])
    theirs = xgboost.Booster(model_file=as_json).inplace_predict(x[taken])
    np.testing.assert_allclose(theirs, np.arange(10)[taken], atol=1e-5)


def test_a_model_of_a_matrix_takes_that_matrix(tmp_path):
    random = np.random.default_rng(0)
    x = np.c_[random.normal(size=(2000, 2)), random.choice([2, 10, 11, 30, 7, 100], 2000)]
    x = x.astype(np.float32)
    y = x[:, 1] + x[:, 2] % 3
    model = ooboost.train(x, y, drop="f0", categorical="f2", n_estimators=5)
    x[:5, 2] = [np.nan, 0, 3, 101, 5000]
    as_json, as_onnx = exported(model, tmp_path)
    assert gap(score_onnx(as_onnx, {"input": x}), model.predict(x)) < 1e-5
    assert gap(xgboost.Booster(model_file=as_json).inplace_predict(x), model.predict(x)) < 1e-5


def test_xgboost_finds_categories_by_name(tmp_path):
    frame = as_float32(mixed_table(2000))
    frame["count"] = frame["count"].astype(np.int64)
    frame["zone"] = frame["count"] * 100_000 - 5
    options = {"categorical": ["count", "zone"], "drop": "shop", "colsample_bytree": 0.7}
    model = ooboost.train(frame, "y", n_estimators=10, **options)
    model.export(tmp_path / "m.json")
    rows = frame[model.feature_names].astype(dict.fromkeys(model.levels, "category"))
    rows["colour"] = rows["colour"].cat.reorder_categories(list("ymcbgr"))
    theirs = xgboost.Booster(model_file=tmp_path / "m.json").inplace_predict(rows)
    assert gap(theirs, model.predict(frame)) < 1e-5


def test_odd_names_dates_and_classes_without_a_positive_one(tmp_path, caplog):
    random = np.random.default_rng(0)
    seconds = 1_700_000_000 + random.integers(200, size=900)
    frame = pd.DataFrame({"a<b": random.normal(size=900).astype(np.float32)})
    frame["prediction"] = random.choice(["é", "z", '"'], 900)
    frame["when"] = seconds.astype("datetime64[s]")
    labels = np.where((seconds % 200 > 99) ^ (frame["prediction"] == "é"), "fraud", "legit")
    model = ooboost.train(frame, labels, n_estimators=8)
    with pytest.raises(ParameterError, match="not ASCII, such as 'é'"):
        model.export(tmp_path / "m.json")
    model.export(as_onnx := tmp_path / "m.onnx")
    assert gap(score_onnx(as_onnx, frame.assign(when=seconds)), model.predict(frame)) < 1e-5
    ooboost.train(frame[["a<b"]], labels, n_estimators=1).export(as_json := tmp_path / "m.json")
    assert "does not allow the name 'a<b'" in caplog.text
    assert xgboost.Booster(model_file=as_json).feature_names is None


def test_missing_values_are_expressed_or_refused(tmp_path):
    frame = as_float32(mixed_table(2000))
    model = ooboost.train(frame, "y", missing={"count": [2], "colour": ["r"]}, n_estimators=20)
    model.export(tmp_path / "m.onnx")
    assert gap(score_onnx(tmp_path / "m.onnx", frame), model.predict(frame)) < 1e-5
    with pytest.raises(ParameterError, match=r"cannot express `missing`.* 2 in 'count'"):
        model.export(tmp_path / "m.json")
    assert [each.name for each in tmp_path.iterdir()] == ["m.onnx"]


def test_encode_gives_xgboost_any_rows_as_they_are_read(tmp_path):
    random = np.random.default_rng(0)
    rows = pd.DataFrame({"x": random.choice([-1, 0.5, 2, np.nan], 900)})
    rows["text"] = random.choice(["NA", " é", "True", "w"], 900)
    rows["code"] = random.choice([3, 10, 7, np.nan], 900)
    rows["day"] = random.choice(["2024-01-01", "2024-06-01"], 900)
    rows["y"] = sum(random.normal(size=5)[pd.factorize(rows[name])[0]] for name in rows)
    rows.to_csv(path := tmp_path / "rows.csv", index=False)
    model = ooboost.train(path, "y", categorical="code", missing=-1, n_estimators=9)
    model.export(tmp_path / "m.json", encoded=True)
    theirs = xgboost.Booster(model_file=tmp_path / "m.json").inplace_predict(model.encode(path))
    assert gap(theirs, model.predict(path)) < 1e-5


def test_a_constant_model_and_a_mean_of_folds(tmp_path):
    frame = as_float32(mixed_table(600, "multiclass"))
    constant = ooboost.train(frame, "y", n_estimators=2, gamma=1e9)
    for model in (constant, ooboost.cv(frame, "y", n_estimators=3, n_folds=2).model):
        as_json, as_onnx = exported(model, tmp_path)
        assert gap(score_onnx(as_onnx, frame), model.predict(frame)) < 1e-5
        assert gap(score_xgboost(as_json, model, frame), model.predict(frame)) < 1e-5


def test_an_export_replaces_only_an_export(tmp_path):
    model = ooboost.train(mixed_table(200), "y", n_estimators=1)
    (tmp_path / "data.json").write_text('{"learner": 2}')
    exported(model, tmp_path)
    exported(model, tmp_path)
    for name, format, message in [
        ("data.json", None, "will not be replaced"),
        ("m.bin", None, "implies neither"),
        ("m.json", "onnx", "named like a file for xgboost"),
        ("m.json", "lightgbm", "not 'lightgbm'"),
    ]:
        with pytest.raises(ParameterError, match=message):
            model.export(tmp_path / name, format)
    assert json.loads((tmp_path / "data.json").read_text()) == {"learner": 2}


@needs_real_data
@pytest.mark.parametrize("objective", ["poisson", "binary", "lambdarank"])
def test_real_tables_in_both_directions(objective, tmp_path):
    rows = exchange.load(REAL_DATA, exchange.OBJECTIVES[objective][0])[1]
    job = (objective, exchange.with_gaps(rows, 2000), 8, tmp_path)
    assert max((exchange.export_gaps(*job) | exchange.import_gaps(*job)).values()) < 1e-5

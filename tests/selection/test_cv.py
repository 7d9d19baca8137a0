"""Cross-validation: what folds hold out, what they learn from, and what comes back."""

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import log_loss

import ooboost
from ooboost.store import layout
from tests.tables import METHODS, job_for, mixed_table, saved_bytes, stream_from

FEW = {"n_estimators": 4, "max_depth": 3, "n_folds": 3}


def with_column(table, name, values):
    table = table.drop_columns([name]) if name in table.column_names else table
    return table.append_column(name, [np.asarray(values)])


@pytest.mark.parametrize(("booster", "objective"), METHODS)
def test_each_row_is_scored_by_the_model_that_held_it_out(booster, objective):
    table, options = job_for(objective, 900, booster=booster)
    options |= {"metrics": "rmse"} if objective == "custom" else {}
    found = ooboost.cv(table, **options, **FEW | {"n_estimators": 8}, early_stopping_rounds=1)
    folds, margins = found.folds, found.predict("margin")
    for number, model in enumerate(found.models, 1):
        held = table.filter(folds == number)
        own = model.predict(held, "margin")
        np.testing.assert_allclose(margins[folds == number], own, atol=1e-9)
        for metric, value in model.evaluate(held).items():
            assert found.fold_scores[metric][number - 1] == pytest.approx(value, rel=1e-9)
    assert found.scores[metric] == pytest.approx(np.mean(found.fold_scores[metric]))
    if not (booster == "forest" and found.model.classes):
        mean = np.mean([each.predict(table, "margin") for each in found.models], axis=0)
        np.testing.assert_allclose(found.model.predict(table, "margin"), mean, atol=1e-6)


@pytest.mark.parametrize(("booster", "objective"), METHODS)
def test_held_out_labels_do_not_reach_their_folds_model(booster, objective):
    table, options = job_for(objective, 900, booster=booster)
    options |= FEW | ({"metrics": "rmse"} if objective == "custom" else {})
    options["split"] = None if objective == "lambdarank" else "random"
    first = ooboost.cv(table, **options)
    labels, is_held = table["y"].to_numpy().copy(), first.folds == 1
    labels[is_held] = np.random.default_rng(0).permutation(labels[is_held])
    second = ooboost.cv(with_column(table, "y", labels), **options)
    margins = [
        [model.predict(table, "margin") for model in each.models] for each in (first, second)
    ]
    np.testing.assert_allclose(margins[0][0], margins[1][0], atol=1e-6)
    assert not np.allclose(margins[0][1], margins[1][1], atol=1e-6)


@pytest.mark.parametrize("method", ["hist", "exact"])
def test_a_fold_learns_what_its_rows_alone_would_teach(method):
    table = mixed_table(3000, "squared_error").select(["count", "flag", "colour", "x", "y"])
    table = table if method == "exact" else table.drop_columns("x")
    options = {"n_estimators": 5, "max_depth": 3, "tree_method": method, "min_child_samples": 30}
    found = ooboost.cv(table, "y", **options)
    fitted = table.filter(found.folds != 2)
    alone = ooboost.train(fitted, "y", **options)
    np.testing.assert_allclose(found.models[1].predict(fitted), alone.predict(fitted), atol=1e-5)


def test_stratified_folds_share_even_a_rare_class():
    labels = np.r_[np.zeros(990, int), np.ones(10, int)]
    found = ooboost.cv({"x": np.arange(1000.0)}, labels, n_estimators=1)
    assert found.split == "stratified"
    assert np.bincount(found.folds[labels == 1]).tolist() == [0, 2, 2, 2, 2, 2]
    other = ooboost.cv({"x": np.arange(1000.0)}, labels, n_estimators=1, seed=1)
    assert (other.folds != found.folds).mean() > 0.5


def test_groups_stay_whole_wherever_their_rows_are():
    table = mixed_table(2000)
    found = ooboost.cv(table, "y", group="shop", **FEW)
    frame = pl.DataFrame({"shop": table["shop"].to_pylist(), "fold": found.folds})
    assert frame.group_by("shop").n_unique()["fold"].max() == 1
    assert np.ptp(np.bincount(found.folds)[1:]) <= 2


def test_folds_by_time_learn_only_from_the_past():
    days = np.random.default_rng(0).integers(400, size=2000)
    table = pa.table({"day": days.astype("datetime64[D]"), "x": days * 1.0, "y": days * 1.0})
    found = ooboost.cv(table, "y", time="day", n_folds=3, n_estimators=30)
    folds, scores = found.folds, found.predict()
    assert found.model.feature_names == ["x"]
    assert np.isnan(scores).tolist() == (folds == 0).tolist()
    for number in (1, 2, 3):
        assert (
            scores[folds == number].max() < days[folds < number].max() < days[folds == number].min()
        )


def test_early_stopping_follows_the_mean():
    table = mixed_table(1500)
    found = ooboost.cv(table, "y", n_estimators=500, learning_rate=0.3, early_stopping_rounds=5)
    means = found.history["holdout"]["logloss"]
    assert found.n_rounds == np.argmin(means) + 1 == len(means) - 5
    assert {each.n_rounds for each in found.models} == {found.n_rounds}
    assert log_loss(table["y"], found.predict()) == pytest.approx(found.scores["logloss"], rel=1e-3)


def test_it_chooses_what_train_would_and_reports_it():
    table = mixed_table(800)
    found, model = ooboost.cv(table, "y", n_folds=3), ooboost.train(table, "y")
    assert found.params["max_depth"] == model.params["max_depth"]
    assert found.params["learning_rate"] == model.params["learning_rate"]
    assert f"{found.scores['logloss']:.6g}" in repr(found)


def test_threads_pages_and_streaming_do_not_change_the_folds(monkeypatch, tmp_path):
    table = mixed_table(6000, "multiclass")

    def run(**options):
        found = ooboost.cv(table, "y", subsample=0.5, **FEW, **options)
        return saved_bytes(found.model, tmp_path), found.predict().tobytes()

    plain = run(n_threads=1)
    monkeypatch.setattr(layout, "MAX_PAGE_ROWS", 1024)
    assert run(n_threads=3) == plain
    stream_from(monkeypatch, 2)
    assert run(n_threads=2) == plain


def test_the_mean_of_the_folds_is_saved_and_continued(tmp_path):
    table = mixed_table(1000, "multiclass")
    model = ooboost.cv(table, "y", **FEW).model
    model.save(tmp_path / "mean.oob")
    more = ooboost.train(table, init_model=tmp_path / "mean.oob", n_estimators=2)
    assert more.n_rounds == 6
    assert np.array_equal(more.predict(table, n_rounds=4), model.predict(table))


@pytest.mark.parametrize("route", ["table", "csv", "store"])
def test_scores_line_up_with_the_input_despite_rows_of_weight_zero(route, tmp_path):
    table = mixed_table(600)
    table = with_column(with_column(table, "id", range(600)), "w", np.arange(600) % 7 * 1.0)
    pyarrow.csv.write_csv(table, tmp_path / "rows.csv")
    data = table if route == "table" else tmp_path / "rows.csv"
    columns = {"target": "y", "weight": "w", "drop": "id", "where": "id >= 10"}
    if route == "store":
        data, columns = ooboost.prepare(data, tmp_path / "store", **columns), {}
    found = ooboost.cv(data, **columns, **FEW)
    assert found.predict_to(tmp_path / "scores.parquet", keep="id") == 590
    written = pq.read_table(tmp_path / "scores.parquet").to_pydict()
    assert list(written) == ["id", "fold", "prediction"]
    assert list(map(int, written["id"])) == list(range(10, 600))
    assert [each == 0 for each in written["fold"]] == [each % 7 == 0 for each in range(10, 600)]
    np.testing.assert_array_equal(np.array(written["prediction"], float), found.predict())
    is_first = found.folds == 1
    own = found.models[0].predict(table.slice(10).filter(is_first))
    np.testing.assert_allclose(found.predict()[is_first], own)
    if route != "table":
        with pytest.raises(ooboost.ParameterError, match="is an input"):
            found.predict_to(tmp_path / "rows.csv")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"valid": "other.csv"}, "takes no valid"),
        ({"init_model": "model.oob"}, "no parameter 'init_model'"),
        ({"split": "time"}, "needs a time column"),
        ({"group": "flag"}, "5 folds need 5 distinct groups, and there are 2"),
        ({"target": "x", "split": "stratified"}, "needs classes"),
        ({"objective": lambda labels, margins: (margins, 1)}, "name the metrics"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(ooboost.OOBoostError, match=message):
        ooboost.cv(mixed_table(200), **{"target": "y", "n_estimators": 1} | options)


def test_a_weighted_stream_gives_its_scores():
    table = mixed_table(300)
    once, plain = (ooboost.cv(each, "y", weight="w", **FEW) for each in (table.to_reader(), table))
    assert np.array_equal(once.predict(), plain.predict())


def test_kept_columns_are_those_of_the_frame_as_it_was(tmp_path):
    frame = mixed_table(300).to_pandas()
    before, found = frame["x"].tolist(), ooboost.cv(frame, "y", **FEW)
    frame["x"] = sorted(before)
    found.predict_to(tmp_path / "scores.parquet", keep="x")
    assert pq.read_table(tmp_path / "scores.parquet")["x"].to_pylist() == before


def test_a_fold_that_cannot_be_measured_is_named():
    with pytest.raises(ooboost.DataError, match=r"rows that fold \d holds out. AUC"):
        ooboost.cv({"x": np.arange(99)}, np.arange(99) < 2, metrics="auc", **FEW)


def test_dates_that_are_kept_as_text_give_the_same_folds():
    days = np.random.default_rng(0).integers(900, size=300).astype("datetime64[D]")
    table = mixed_table(300)
    found = [ooboost.cv(table, "y", time=each, **FEW).folds for each in (days, days.astype(str))]
    assert np.array_equal(*found)

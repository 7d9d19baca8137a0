import dataclasses

import numpy as np
import pyarrow.parquet as pq
import pytest

import ooboost
from ooboost.boosting import plan
from ooboost.growing.grower import Room
from tests.tables import OBJECTIVES, mixed_table


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_the_reported_metrics_are_those_of_scoring(objective):
    valid = mixed_table(70_000, objective, seed=1)
    metrics = ["logloss", "rmse", "auc", "gini"] if objective == "binary" else None
    table = mixed_table(900, objective)  # Too few rows to have seen every shop.
    model = ooboost.train(table, "y", weight="w", valid=valid, metrics=metrics, n_estimators=8)
    last = {name: values[-1] for name, values in model.history["valid"].items()}
    assert last == model.evaluate(valid)


@pytest.mark.parametrize(("metric", "best_of"), [("logloss", np.argmin), ("auc", np.argmax)])
def test_early_stopping_keeps_the_best_round(metric, best_of):
    table, valid = mixed_table(1_000), mixed_table(1_000, seed=1)
    options = {"metrics": ["rmse", metric], "learning_rate": 0.4, "early_stopping_rounds": 7}
    model = ooboost.train(table, "y", valid={"own": table, "held": valid}, **options)
    values = model.history["held"][metric]
    assert model.stopped_by == "early_stopping"
    assert model.n_rounds == best_of(values) + 1 == len(values) - 7
    assert model.evaluate(valid)[metric] == values[model.n_rounds - 1]


def test_the_best_round_is_kept_when_the_rounds_run_out():
    options = {"learning_rate": 1, "early_stopping_rounds": 99, "n_estimators": 20}
    model = ooboost.train(mixed_table(500), "y", valid=mixed_table(500, seed=1), **options)
    assert model.n_rounds == np.argmin(model.history["valid"]["logloss"]) + 1 < 20


def test_metrics_without_validation_data_measure_the_training_rows():
    table = mixed_table(500)
    model = ooboost.train(table, "y", metrics="gini", n_estimators=4)
    assert model.history["train"]["gini"][-1] == model.evaluate(table)["gini"]


def test_validation_labels_can_be_arrays():
    matrix = np.random.default_rng(0).normal(size=(300, 3))
    labels = matrix[:, 0] * 2
    model = ooboost.train(
        matrix[:200], labels[:200], valid=(matrix[200:], labels[200:]), n_estimators=100
    )
    found = model.evaluate(matrix[200:], target=labels[200:])
    assert model.history["valid"]["rmse"][-1] == found["rmse"] < 0.5


def test_a_model_that_outgrows_the_budget_stops_with_its_rounds(monkeypatch, caplog):
    make_plan, table = plan.make_plan, mixed_table(2_000)
    with monkeypatch.context() as patch:
        patch.setattr(
            plan, "make_plan", lambda *a: dataclasses.replace(make_plan(*a), model_bytes=100_000)
        )
        model = ooboost.train(table, "y", n_estimators=100)
    assert model.stopped_by == "memory"
    assert f"stopped after {model.n_rounds} rounds" in caplog.text
    whole = ooboost.train(table, "y", n_estimators=model.n_rounds)
    np.testing.assert_array_equal(model.predict(table), whole.predict(table))


def test_a_first_tree_that_outgrows_the_budget_is_an_error(monkeypatch):
    make_plan, room = plan.make_plan, Room(n_slots=4, n_builds=2, n_nodes=50)
    monkeypatch.setattr(plan, "make_plan", lambda *a: dataclasses.replace(make_plan(*a), room=room))
    with pytest.raises(ooboost.ResourceError, match="room for trees of 50 nodes"):
        ooboost.train(mixed_table(2_000), "y", max_depth=0)


def test_validation_rows_have_their_own_filter(tmp_path):
    path, options = tmp_path / "rows.parquet", {"where": "x < 0", "n_estimators": 2}
    pq.write_table(mixed_table(1_000), path)
    with pytest.raises(ooboost.ParameterError, match="valid_where"):
        ooboost.train(path, "y", valid=path, **options)
    store = ooboost.prepare(path, tmp_path / "store", "y", where="x >= 0")
    for valid in ({"valid": path, "valid_where": "x >= 0"}, {"valid": store}):
        model = ooboost.train(path, "y", **valid, **options)
        expected = model.evaluate(path, where="x >= 0")["logloss"]
        assert model.history["valid"]["logloss"][-1] == expected


def test_a_list_of_tables_is_several_sets():
    table = mixed_table(300)
    frame = table.drop_columns("y").to_pandas()
    model = ooboost.train(table, "y", valid=[table, (frame, table["y"])], n_estimators=2)
    assert model.history["valid_0"] == model.history["valid_1"]


def test_a_model_without_splits_is_pointed_out(caplog):
    ooboost.train({"x": np.arange(100)}, np.arange(100), weight=np.full(100, 0.01), n_estimators=1)
    assert "add up to 1, and each child needs min_child_weight=1" in caplog.text

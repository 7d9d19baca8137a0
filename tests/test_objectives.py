import numpy as np
import pyarrow.parquet as pq
import pytest

import ooboost
from ooboost.objectives import choose_objective
from ooboost.params import Params
from ooboost.schema import Target


def fit(labels, **options):
    """Each row of `rows` has a value of its own, and is then learned perfectly."""
    rows = {"x": np.arange(len(labels))}
    repeated = {"x": rows["x"].repeat(40), "y": np.repeat(labels, 40)}
    return rows, ooboost.train(repeated, "y", n_estimators=30, learning_rate=0.5, **options)


@pytest.mark.parametrize(
    ("labels", "objective"),
    [
        ([0, 1], "binary"),
        (["fraud", "legit"], "binary"),
        (["a", "b", "c"], "multiclass"),
        ([1, 2, 3], "squared_error"),
    ],
)
def test_the_objective_follows_from_the_target(labels, objective):
    assert fit(labels)[1].objective == objective


@pytest.mark.parametrize(
    ("labels", "chosen"),
    [
        ([0, 1], None),
        ([-1.0, 1.0], None),
        ([False, True], None),
        (["no", "YES"], None),
        (["N", "Y"], None),
        (["legit", "fraud"], "fraud"),
        ([2, 1], "1"),
    ],
)
def test_the_response_is_the_positive_classs_probability(labels, chosen):
    rows, model = fit(labels, positive_label=chosen)
    assert model.predict(rows).round(1).tolist() == [0, 1]
    assert model.predict(rows, "label").tolist() == labels


@pytest.mark.parametrize("labels", [["legit", "fraud"], [2, 1], ["c", "b", "a"]])
def test_without_a_plain_positive_there_is_a_probability_a_class(labels):
    rows, model = fit(labels)
    assert model.classes == sorted(labels)
    np.testing.assert_array_equal(model.predict(rows).round(), np.eye(len(labels))[::-1])


@pytest.mark.parametrize("labels", [[True, False], [7, 3, 5], [0.5, 1.5], ["b", "a", "c"]])
def test_labels_come_back_as_they_went_in(tmp_path, labels):
    rows, model = fit(labels, objective="multiclass")
    model.predict_to(rows, tmp_path / "labels.parquet", output="label")
    written = pq.read_table(tmp_path / "labels.parquet")["prediction"].to_pylist()
    assert repr(written) == repr(model.predict(rows, "label").tolist()) == repr(labels)


@pytest.mark.parametrize(
    ("objective", "labels", "expected"),
    [
        ("squared_error", [1, 2, 6], (1 + 2 * 2 + 5 * 6) / 8),
        ("binary", [1, 1, 0], 3 / 8),
        ("multiclass", [0, 1, 2], [1 / 8, 2 / 8, 5 / 8]),
    ],
)
def test_the_intercept_is_the_best_constant(objective, labels, expected):
    model = ooboost.train(
        {"x": [0] * 3}, labels, weight=[1, 2, 5], objective=objective, n_estimators=1
    )
    assert model.predict({"x": [0]})[0] == pytest.approx(expected, rel=1e-7)


def test_a_stored_label_past_two_classes_stays_out_of_range():
    objective = choose_objective(Target("y", "number", (0, 1)), Params())
    assert objective.encode(np.array([0.0, 1.0, 7.0])).tolist() == [0, 1, 2]

"""Each mistake gets a message that names its cause."""

import numpy as np
import pytest

import ooboost
from ooboost import DataError, ParameterError, ResourceError

GOOD = {"x": [1, 2, 3, 4], "w": [1, 1, 1, 1], "y": [0, 1, 0, 1]}


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"num_leaves": 3}, ParameterError, "Did you mean 'max_leaves'"),
        ({"learning_rat": 3}, ParameterError, "Did you mean 'learning_rate'"),
        ({"learning_rate": 0}, ParameterError, "learning_rate must be a number above 0"),
        ({"max_depth": 2.5}, ParameterError, "max_depth must be a whole number"),
        ({"memory": "lots"}, ParameterError, "such as 512MB"),
        (
            {"grow_policy": "lossguide"},
            ParameterError,
            "one of depthwise, leafwise.*Did you mean leafwise",
        ),
        ({"target": None}, ParameterError, "Name the column to predict"),
        ({"target": "why"}, DataError, "'why'"),
        ({"drop": ["z"]}, DataError, "'z'"),
        ({"missing": {"z": -1}}, DataError, "'z'"),
        ({"drop": "*"}, DataError, "no column left"),
        ({"weight": "y"}, ParameterError, "both the target and the weight"),
        ({"early_stopping_rounds": 3, "n_estimators": 9}, ParameterError, "needs validation data"),
        ({"objective": "squared_error", "metrics": "logloss"}, ParameterError, "does not suit"),
        ({"positive_label": "spam"}, ParameterError, "the classes are 0 and 1"),
        ({"where": "x > 9"}, DataError, "gave no rows where x > 9"),
        ({"valid": {**GOOD, "y": [0, 1, 2, 1]}}, DataError, r"row 3.*has 2.*seen in training"),
        ({"valid": {**GOOD, "y": [1] * 4}, "metrics": "auc"}, DataError, "both classes"),
        ({"exposure": "w"}, ParameterError, "exposure needs the objective poisson"),
        ({"objective": "lambdarank"}, ParameterError, "needs a group column"),
        ({"quantile_alpha": 0.9}, ParameterError, "is for objective='quantile'"),
        ({"rate_drop": 0.3}, ParameterError, "is for booster='dart'"),
        ({"booster": "forest", "learning_rate": 0.1}, ParameterError, "takes no learning_rate"),
        ({"booster": "adaboost", "objective": "huber"}, ParameterError, "cannot use the objective"),
        ({"objective": "huber", "scale_pos_weight": 2}, ParameterError, "scale_pos_weight is for"),
        ({"monotone_constraints": {"z": 1}}, DataError, "monotone_constraints, has no column 'z'"),
        ({"monotone_constraints": [1, 0]}, ParameterError, "must be a dict"),
        ({"monotone_constraints": {"x": 1}, "categorical": "x"}, ParameterError, "cannot be monot"),
        ({"objective": "multiclass", "offset": "w"}, ParameterError, "a margin for each class"),
        ({"interaction_constraints": ["x", "w"]}, ParameterError, "lists of names"),
        ({"metrics": "ndcg@5"}, ParameterError, "needs a group column"),
        ({"memory": "1MB"}, ResourceError, r"at least \d+MB"),
    ],
)
def test_bad_options(options, error, message):
    with pytest.raises(error, match=message):
        ooboost.train(GOOD, **{"target": "y", **options})


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"y": [1, np.nan, 0, np.nan]}, {}, "missing in 2 rows, first at .*row 2.*y IS NOT NULL"),
        ({"y": [1, np.inf, 0, 2]}, {}, "row 2.*'y' has inf"),
        ({"y": [1, 1, 1, 1]}, {}, "only one value, 1"),
        ({"y": [0, 1, 2, 3]}, {"objective": "binary"}, "4 distinct values, and binary needs two"),
        ({"y": list("abab")}, {"objective": "squared_error"}, "needs numbers"),
        ({"w": [1, 1, -2, 1]}, {"weight": "w"}, "row 3.*'w' has -2"),
        ({"w": [1, np.nan, 1, 1]}, {"weight": "w"}, "row 2.*'w' has no value"),
        ({"w": [0, 0, 0, 0]}, {"weight": "w"}, "no rows with a weight above 0"),
        ({"y": [0, 1, -2, 9]}, {"objective": "poisson"}, "row 3.*at least 0 for poisson"),
        ({"y": [2, 0, 1, 9]}, {"objective": "gamma"}, "row 2.*above 0 for gamma"),
        ({"y": [0, 0, 0, 0]}, {"objective": "tweedie"}, "only zeros"),
        ({"y": [0, 1, 40, 2]}, {"objective": "lambdarank", "group": "w"}, "row 3.*relevance"),
        ({"w": [0, np.nan, 0, 0]}, {"offset": "w"}, "row 2.*needs a finite offset"),
        ({"y": [0, 1, 2, 9]}, {"learning_rate": 1e9}, "diverged"),
    ],
)
def test_bad_data(columns, options, message):
    with pytest.raises(DataError, match=message):
        ooboost.train({**GOOD, **columns}, "y", **options)


def test_a_text_target_with_a_label_a_row():
    with pytest.raises(DataError, match="too many classes"):
        ooboost.train({"x": np.arange(1_500), "y": np.arange(1_500).astype(str)}, "y")


@pytest.mark.parametrize(("late", "kind"), [("MC", "text"), ("2024-01-31", "timestamp")])
def test_a_csv_column_that_begins_blank_is_judged_by_its_first_values(tmp_path, late, kind):
    path = tmp_path / "rows.csv"
    path.write_text("late,never,y\n" + ",,0\n" * 60_000 + f"{late},,1\n" * 50)
    model = ooboost.train(path, "y", n_estimators=50, learning_rate=0.3, min_child_weight=0)
    assert [each.kind for each in model.ensemble.schema.features] == [kind, "number"]
    assert model.evaluate(path, "auc")["auc"] == 1
    assert kind in str(ooboost.inspect(path))


def test_names_may_come_from_a_generator():
    model = ooboost.train(GOOD, "y", drop=(name for name in "w"), n_estimators=1)
    assert model.feature_names == ["x"]

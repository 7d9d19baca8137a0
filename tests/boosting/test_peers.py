"""Learners against XGBoost and LightGBM."""

import numpy as np
import pytest
import xgboost

import ooboost
from scripts import accuracy
from tests.tables import REAL_DATA, needs_real_data

pytestmark = pytest.mark.usefixtures("one_thread")


@pytest.mark.parametrize("policy", ["depthwise", "leafwise"])
@pytest.mark.parametrize(
    ("objective", "theirs"), [("squared_error", "reg:squarederror"), ("binary", "binary:logistic")]
)
def test_margins_equal_xgboosts_where_the_bins_do(objective, theirs, policy):
    random = np.random.default_rng(0)
    matrix = random.integers(20, size=(5_000, 5)).astype(float)
    labels = np.sin(matrix[:, 0]) * matrix[:, 1] / 5 + matrix[:, 2] / 9 + random.normal(size=5_000)
    labels = labels if objective == "squared_error" else (labels > 1) * 1.0
    matrix[random.random(matrix.shape) < 0.1] = np.nan
    weights = random.uniform(0.5, 2, 5_000)
    shared = {"learning_rate": 0.3, "reg_lambda": 2, "reg_alpha": 0.5, "gamma": 1}
    shared |= {"min_child_weight": 5, "max_depth": 4, "max_leaves": 11 * (policy == "leafwise")}
    own = {"objective": objective, "grow_policy": policy, "intercept": 0, "n_estimators": 10}
    model = ooboost.train(matrix, labels, weight=weights, **own, **shared)
    rows = xgboost.DMatrix(matrix, labels, weight=weights)
    params = {"objective": theirs, "base_score": 0.5 * (objective == "binary"), **shared}
    params["grow_policy"] = "lossguide" if policy == "leafwise" else policy
    expected = xgboost.train(params, rows, 10).predict(rows, output_margin=True)
    assert np.mean(np.abs(model.predict(matrix, "margin") - expected) < 1e-4) > 0.99


@needs_real_data
@pytest.mark.parametrize(
    "name",
    ["adult", "airline_100k", "bank_marketing", "california_housing", "covertype_15k", "diamonds"],
)
def test_held_out_loss_is_within_a_percent_of_lightgbms(name):
    ours, theirs = accuracy.compare(REAL_DATA / f"{name}.parquet", accuracy.TASKS[name], 1)
    assert ours < 1.01 * theirs

import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

import ooboost
from ooboost import auc
from ooboost._ext import measures
from ooboost.objectives import Block
from tests.tables import OBJECTIVES, mixed_table


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False)))
def test_sums_are_exact(values):
    total = measures.ExactSum()
    total.add(np.array(values, float))
    assert total.value == sum(map(Fraction, values))


@given(st.floats(1e-300, 1e300))
def test_our_log_is_accurate(x):
    assert measures.log(x) == pytest.approx(math.log(x), rel=1e-15, abs=1e-18)


def test_our_exp_is_accurate_and_saturates():
    margins = np.linspace(-700, 700, 100_001)[None]
    np.testing.assert_allclose(
        measures.probabilities(margins, 2), 1 / (1 + np.exp(-margins)), rtol=2e-15
    )
    assert measures.probabilities(np.array([[-1e300, 1e300]]), 1)[0] == pytest.approx([0, 1])


@pytest.mark.parametrize("weight", [None, "w"])
@pytest.mark.parametrize("objective", OBJECTIVES)
def test_metrics_equal_scikit_learns(objective, weight):
    model = ooboost.train(mixed_table(2_000, objective), "y", weight=weight, n_estimators=3)
    table = mixed_table(5_000, objective, seed=1)
    rows = (table["y"].to_numpy(), model.predict(table))
    weights = {"sample_weight": weight and table["w"].to_numpy()}
    expected = {}
    if objective != "squared_error":
        expected["logloss"] = metrics.log_loss(*rows, **weights)
    if objective != "multiclass":
        expected["rmse"] = metrics.root_mean_squared_error(*rows, **weights)
    if objective == "binary":
        expected["auc"] = metrics.roc_auc_score(*rows, **weights)
        expected["gini"] = 2 * expected["auc"] - 1
    assert model.evaluate(table, list(expected)) == pytest.approx(expected, rel=1e-11)


@pytest.mark.parametrize("shape", ["smooth", "few values", "outliers", "constant"])
def test_auc_from_buckets_is_close_and_ignores_the_blocks(shape):
    random, n_rows = np.random.default_rng(0), auc.SORTED_ROWS + 1
    scores = random.normal(size=n_rows)
    labels, weights = (scores > random.normal(size=n_rows)) * 1.0, random.random(n_rows)
    scores = {
        "smooth": scores,
        "few values": scores.round(),
        "outliers": np.r_[1e15, -1e7, scores[2:]],
        "constant": scores * 0,
    }[shape]

    def area(size):
        parts = [slice(start, start + size) for start in range(0, n_rows, size)]
        return auc.area_under_curve(
            lambda: [Block(scores[None, p], labels[p], weights[p]) for p in parts]
        )

    expected = metrics.roc_auc_score(labels, scores, sample_weight=weights)
    assert area(n_rows) == area(9_999) == pytest.approx(expected, abs=auc.TOLERANCE)

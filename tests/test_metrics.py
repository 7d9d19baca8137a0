import functools
import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

import ooboost
from ooboost._ext import measures
from ooboost.blocks import Block, visiting
from ooboost.metrics import curves
from ooboost.metrics.measuring import measure
from ooboost.objectives import Loss, Objective
from ooboost.schema import Target
from tests.tables import OBJECTIVES, job_for, mixed_table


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
        expected["accuracy"] = metrics.accuracy_score(
            rows[0], model.predict(table, "label"), **weights
        )
    if objective != "multiclass":
        expected["mae"] = metrics.mean_absolute_error(*rows, **weights)
        expected["rmse"] = metrics.root_mean_squared_error(*rows, **weights)
    if objective == "binary":
        expected["auc"] = metrics.roc_auc_score(*rows, **weights)
        expected["average_precision"] = metrics.average_precision_score(*rows, **weights)
        expected["gini"] = 2 * expected["auc"] - 1
    assert model.evaluate(table, list(expected)) == pytest.approx(expected, rel=1e-11)


@pytest.mark.parametrize(
    ("objective", "scorer"),
    [
        ("poisson", metrics.mean_poisson_deviance),
        ("gamma", metrics.mean_gamma_deviance),
        ("tweedie", functools.partial(metrics.mean_tweedie_deviance, power=1.5)),
        ("quantile", functools.partial(metrics.mean_pinball_loss, alpha=0.8)),
    ],
)
def test_each_loss_has_its_own_metric(objective, scorer):
    table, options = job_for(objective, 2_000)
    model = ooboost.train(table, n_estimators=3, valid=table, **options)
    expected = scorer(table["y"], model.predict(table), sample_weight=table["w"])
    assert model.history["valid"][objective][-1] == model.evaluate(table)[objective]
    assert model.evaluate(table)[objective] == pytest.approx(expected, rel=1e-11)


def test_gini_is_the_lorenz_curves_area_as_a_share_of_the_best():
    table, options = job_for("poisson", 2_000)
    model = ooboost.train(table, n_estimators=9, **options)
    labels, years, weights = (table[name].to_numpy() for name in ("y", "years", "w"))

    def gini(rates):
        order = np.argsort(rates)
        x, y = (np.r_[0, np.cumsum((each * weights)[order])] for each in (years, labels))
        return 1 - 2 * metrics.auc(x / x[-1], y / y[-1])

    expected = gini(model.predict(table, "rate")) / gini(labels / years)
    assert model.evaluate(table, "gini")["gini"] == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("shape", ["smooth", "few values", "outliers", "constant"])
def test_curves_from_buckets_are_close_and_ignore_the_blocks(shape):
    random, n_rows = np.random.default_rng(0), curves.SORTED_ROWS + 1
    scores = random.normal(size=n_rows)
    labels, weights = (scores > random.normal(size=n_rows)) * 1.0, random.random(n_rows)
    scores = {
        "smooth": scores,
        "few values": scores.round(),
        "outliers": np.r_[1e15, -1e7, scores[2:]],
        "constant": scores * 0,
    }[shape]

    def found(size):
        parts = [slice(start, start + size) for start in range(0, n_rows, size)]
        visit = visiting([Block(scores[None, p], labels[p], weights[p]) for p in parts])
        return measure(
            list(expected), Objective(Loss.binary, Target("y", "number", (0, 1))), visit, 2
        )

    scorers = {"auc": metrics.roc_auc_score, "average_precision": metrics.average_precision_score}
    expected = {name: each(labels, scores, sample_weight=weights) for name, each in scorers.items()}
    assert found(n_rows) == found(9_999) == pytest.approx(expected, abs=curves.TOLERANCE)

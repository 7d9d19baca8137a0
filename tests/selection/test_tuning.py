"""The search: its first trial, its limits, and picking it up again."""

import sys

import numpy as np
import pytest

import ooboost
from tests.tables import mixed_table

pytestmark = pytest.mark.usefixtures("one_thread")

TABLE = mixed_table(600)
QUICK = {"target": "y", "n_estimators": 10, "n_folds": 2, "n_threads": 1}


def test_it_starts_from_the_defaults_and_its_parameters_give_its_model():
    found = ooboost.tune(TABLE, "y", n_trials=4, n_folds=2, reg_lambda=7)
    scores = [each["score"] for each in found.trials]
    assert (len(scores), scores[0], min(scores)) == (4, found.default_score, found.score)
    assert not any("reg_lambda" in each["params"] for each in found.trials)
    again = ooboost.train(TABLE, "y", reg_lambda=7, **found.params)
    assert np.array_equal(again.predict(TABLE), found.model.predict(TABLE))


def test_it_finds_the_depth_that_a_table_needs_and_prunes_the_rest():
    x = np.random.default_rng(0).integers(2, size=(800, 5))
    labels = x[:, :4].prod(axis=1) + x[:, 4] / 100
    options = QUICK | {"target": labels, "n_estimators": 60}
    space = {"max_depth": (1, 4), "learning_rate": (0.001, 0.5, "log")}
    found = ooboost.tune(x, **options, space=space, n_trials=22)
    assert found.params["max_depth"] == 4
    assert found.score < found.default_score / 2
    assert None in [each["score"] for each in found.trials]


def test_a_metric_that_should_rise_is_raised():
    found = ooboost.tune(TABLE, **QUICK, metrics="auc", n_trials=6)
    assert found.metric == "auc"
    assert found.score == max(each["score"] for each in found.trials) > 0.5


def test_a_timeout_leaves_the_first_trial():
    found = ooboost.tune(TABLE, **QUICK, timeout=1e-9)
    assert (len(found.trials), found.score) == (1, found.default_score)


def test_a_resumed_study_goes_as_an_unbroken_one(tmp_path):
    study = tmp_path / "trials.log"
    ooboost.tune(TABLE, **QUICK, n_trials=10, study=study)
    with study.open("a") as file:
        file.write('{"op_code": 4, "wor')
    resumed = ooboost.tune(TABLE, **QUICK, n_trials=13, study=study)
    assert resumed.trials == ooboost.tune(TABLE, **QUICK, n_trials=13).trials
    with pytest.raises(ooboost.ParameterError, match="made with other data"):
        ooboost.tune(mixed_table(600, seed=1), **QUICK, study=study)
    with pytest.raises(ooboost.ParameterError, match="made with seed=0"):
        ooboost.tune(TABLE, **QUICK, study=study, seed=1)


def test_another_file_is_not_taken_for_a_study(tmp_path):
    (tmp_path / "rows.csv").write_text("a,b\n1,2")
    with pytest.raises(ooboost.ParameterError, match="is not a study"):
        ooboost.tune(TABLE, **QUICK, study=tmp_path / "rows.csv")
    assert (tmp_path / "rows.csv").read_text() == "a,b\n1,2"


@pytest.mark.parametrize("booster", ["dart", "forest", "adaboost", "friedman"])
def test_the_usual_space_suits_each_booster(booster):
    found = ooboost.tune(TABLE, **QUICK, booster=booster, n_trials=3)
    assert found.model.params["booster"] == booster
    assert len({each["score"] for each in found.trials}) > 1


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ({"num_leaves": (2, 9)}, "Did you mean 'max_leaves'"),
        ({"subsample": (0.5, 2)}, "subsample must be"),
        ({"gamma": (0, 1, "log")}, "above 0 if it is logarithmic"),
        ({"max_depth": (9, 2)}, "must rise"),
        ({"n_estimators": [5, 9]}, "both set and in space"),
        ({"rate_drop": (0.2, 0.5)}, "is for booster='dart'"),
        ({"max_depth": 3}, "space must be"),
    ],
)
def test_a_bad_space_is_refused(space, message):
    with pytest.raises(ooboost.ParameterError, match=message):
        ooboost.tune(TABLE, **QUICK, space=space)


def test_without_optuna_it_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "optuna", None)
    with pytest.raises(ooboost.ResourceError, match=r"needs optuna.*\[tune\]"):
        ooboost.tune("no such file.csv", "y")


def test_a_given_space_is_a_limit():
    found = ooboost.tune(TABLE, **QUICK, space={"learning_rate": [1e-4, 1e-3]}, n_trials=3)
    assert found.score > found.default_score
    assert found.model.params["learning_rate"] <= 1e-3

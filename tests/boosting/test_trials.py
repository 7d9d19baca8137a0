"""Models that choose their own depth and rounds."""

import logging

import numpy as np
import pytest
from sklearn.metrics import log_loss

import ooboost
from ooboost.boosting.booster import Booster
from ooboost.params import Params, kept_params
from ooboost.resources import Resources
from tests.tables import ALL_OBJECTIVES, job_for, mixed_table, saved_bytes

pytestmark = pytest.mark.usefixtures("one_thread")

TABLE = mixed_table(1200)


def changed_params(model):
    usual = kept_params(Params())
    return {name: value for name, value in model.params.items() if value != usual[name]}


@pytest.mark.parametrize("objective", ALL_OBJECTIVES)
def test_it_says_what_it_chose_and_that_gives_the_same_model(objective, caplog):
    table, options = job_for(objective, 500)
    options |= {"metrics": "mae"} if objective == "custom" else {}
    with caplog.at_level(logging.INFO, "ooboost"):
        model = ooboost.train(table, **options, n_threads=1)
    assert f"Chose n_estimators={model.n_rounds}, learning_rate=" in caplog.text
    again = ooboost.train(table, **options | changed_params(model))
    assert np.array_equal(again.predict(table), model.predict(table))


def test_noise_gets_a_short_model_and_a_hard_table_deep_trees():
    random = np.random.default_rng(0)
    x = random.integers(-8, 9, size=(3000, 4)) / 4
    assert ooboost.train(x, random.normal(size=3000)).predict(x).std() < 0.08
    assert ooboost.train(x, x.sum(axis=1) + random.normal(size=3000)).params["max_depth"] < 6
    hard = np.sin(3 * x[:, 0] * x[:, 1]) * np.sign(x[:, 2]) + random.normal(size=3000) / 3
    assert ooboost.train(x, hard, learning_rate=0.3).params["max_depth"] > 6


def test_it_beats_a_hundred_plain_rounds():
    held = mixed_table(5000, seed=1)
    chosen, plain = (ooboost.train(TABLE, "y", n_estimators=each) for each in (None, 100))
    assert log_loss(held["y"], chosen.predict(held)) < 0.97 * log_loss(
        held["y"], plain.predict(held)
    )


def test_what_is_set_stays():
    given = {"learning_rate": 0.2, "max_depth": 5, "subsample": 1.0, "reg_lambda": 1.0}
    assert ooboost.train(TABLE, "y", **given).params.items() >= given.items()
    leafwise = ooboost.train(TABLE, "y", grow_policy="leafwise").params
    assert leafwise["max_leaves"]
    assert leafwise["max_depth"] is None


@pytest.mark.parametrize("role", ["group", "time"])
def test_rows_that_repeat_within_a_group_or_a_time_do_not_fool_it(role):
    random, units = np.random.default_rng(0), np.arange(2000) // 10
    x, labels = random.normal(size=(200, 3))[units], random.normal(size=200)[units]
    options = {"max_depth": 6, "learning_rate": 0.3, "early_stopping_rounds": 2}
    assert ooboost.train(x, labels, **options).predict(x).std() > 0.8
    assert ooboost.train(x, labels, **options, **{role: units}).predict(x).std() < 0.4


def test_valid_is_only_watched_unless_it_is_to_stop_training():
    held = mixed_table(800, seed=1)
    alone, calls = ooboost.train(TABLE, "y"), []
    watched = ooboost.train(TABLE, "y", valid=held, metrics="auc", callbacks=calls.append)
    assert np.array_equal(watched.predict(held), alone.predict(held))
    assert len(watched.history["valid"]["auc"]) == len(calls) == alone.n_rounds
    stopped = ooboost.train(TABLE, "y", valid=held, early_stopping_rounds=20)
    assert stopped.stopped_by == "early_stopping"
    assert stopped.n_rounds == np.argmin(stopped.history["valid"]["logloss"]) + 1


def test_weighted_positives_are_learned_all_the_same():
    held = mixed_table(3000, seed=1)
    model = ooboost.train(TABLE, "y", scale_pos_weight=20)
    assert model.evaluate(held, "auc")["auc"] > 0.66


@pytest.mark.parametrize(
    "options", [{"where": "x > 1.6"}, {"group": np.zeros(1200)}, {"booster": "forest"}]
)
def test_without_a_holdout_there_are_a_hundred_rounds(options):
    assert ooboost.train(TABLE, "y", **options).n_rounds == 100


def test_a_checkpoint_keeps_the_trials(tmp_path, monkeypatch):
    def interrupt(state):
        if state.number == 5 and is_first:
            raise KeyboardInterrupt

    options = {"target": "y", "callbacks": interrupt, "checkpoint": tmp_path / "kept"}
    is_first = True
    with pytest.raises(KeyboardInterrupt):
        ooboost.train(TABLE, **options)
    is_first, unbroken = False, ooboost.train(TABLE, "y")
    monkeypatch.delattr(Booster, "try_out")
    assert saved_bytes(ooboost.train(TABLE, **options), tmp_path) == saved_bytes(unbroken, tmp_path)
    with pytest.raises(ooboost.ParameterError, match="made with n_estimators unset"):
        ooboost.train(TABLE, **options, n_estimators=500)


def test_added_rounds_keep_what_was_chosen():
    model = ooboost.train(TABLE, "y")
    more = ooboost.train(TABLE, init_model=model)
    assert more.params == {**model.params, "n_estimators": model.n_rounds + 100}


def test_the_chosen_model_gets_its_memory_before_histograms_do(monkeypatch):
    random = np.random.default_rng(0)
    x = random.normal(size=(2000, 8))
    labels = np.sin(x).sum(axis=1) + random.normal(size=2000) / 9
    monkeypatch.setattr(Resources, "spare_memory", lambda _: 90 << 20)
    model = ooboost.train(x, labels, max_depth=9, n_threads=1)
    assert model.ensemble.forest.n_bytes > 10 << 20
    assert model.stopped_by == "n_estimators"

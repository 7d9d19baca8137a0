"""The estimators, by scikit-learn's own checks and inside its tools."""

import pickle

import numpy as np
import polars
import pytest
import scipy.sparse
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import parametrize_with_checks

import ooboost
from ooboost import OOBoostClassifier, OOBoostRegressor
from tests.tables import OBJECTIVES, mixed_table

pytestmark = pytest.mark.usefixtures("one_thread")


def frame_and_labels(objective="binary", n_rows=600):
    frame = mixed_table(n_rows, objective).to_pandas()
    return frame, frame.pop("y")


@parametrize_with_checks([OOBoostClassifier(n_estimators=20), OOBoostRegressor(n_estimators=20)])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_a_frame_with_text_gives_the_librarys_model(objective):
    frame, labels = frame_and_labels(objective)
    weights, is_value = frame.pop("w"), objective == "squared_error"
    fitted = (OOBoostRegressor if is_value else OOBoostClassifier)().fit(frame, labels, weights)
    model, fitted = ooboost.train(frame, labels, weight=weights), pickle.loads(pickle.dumps(fitted))
    assert np.array_equal(
        fitted.predict(frame), model.predict(frame, "response" if is_value else "label")
    )
    assert fitted.feature_names_in_[fitted.feature_importances_.argmax()] == next(
        iter(model.feature_importance())
    )


def test_a_grid_search_over_a_pipeline_finds_the_depth():
    x = np.random.default_rng(0).normal(size=(500, 2))
    pipeline = make_pipeline(FunctionTransformer(np.tanh), OOBoostRegressor(n_estimators=30))
    search = GridSearchCV(pipeline, {"ooboostregressor__max_depth": [1, 4]}, cv=2)
    assert search.fit(x, x.prod(axis=1)).best_params_ == {"ooboostregressor__max_depth": 4}


def test_a_warm_start_reaches_the_total():
    frame, labels = frame_and_labels("multiclass")
    warm = OOBoostClassifier(n_estimators=3, warm_start=True).fit(frame, labels)
    warm.set_params(n_estimators=7).fit(frame, labels).fit(frame, labels)
    whole = OOBoostClassifier(n_estimators=7).fit(frame, labels)
    assert np.array_equal(warm.predict_proba(frame), whole.predict_proba(frame))
    with pytest.raises(ValueError, match="at least the model's 7"):
        warm.set_params(n_estimators=5).fit(frame, labels)
    with pytest.raises(ValueError, match="class 'new', which the model lacks"):
        warm.fit(frame, labels.replace("low", "new"))


@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
def test_frames_arrays_and_sparse_matrices_stand_in_for_each_other():
    frame, labels = frame_and_labels()
    frame = frame[["x", "price", "w"]].astype(float)
    forms = [
        frame,
        polars.from_pandas(frame),
        frame.to_numpy(),
        scipy.sparse.csr_array(frame.to_numpy()),
    ]
    fits = [OOBoostClassifier(n_estimators=5).fit(each, labels) for each in forms]
    assert len({fit.predict_proba(each).tobytes() for fit in fits for each in forms}) == 1


def test_valid_stops_it_and_exposure_scales_it():
    frame, labels = frame_and_labels("multiclass", 900)
    stopped = OOBoostClassifier(n_estimators=300, early_stopping_rounds=3)
    stopped.fit(frame[:600], labels[:600], valid=(frame[600:], labels[600:]))
    assert stopped.model_.stopped_by == "early_stopping"
    counts, years = frame.pop("count"), frame.pop("w")
    rates = OOBoostRegressor(objective="poisson", n_estimators=3).fit(frame, counts, exposure=years)
    np.testing.assert_allclose(
        rates.predict(frame, exposure=2 * years), 2 * rates.predict(frame, exposure=years)
    )


def test_another_librarys_spelling_is_pointed_out():
    with pytest.raises(ooboost.ParameterError, match="Did you mean 'max_leaves'"):
        OOBoostRegressor(num_leaves=9)


@pytest.mark.parametrize("absent", [0, 1, 2])
def test_a_class_without_weight_keeps_its_column(absent):
    labels = np.arange(90) % 3
    fitted = OOBoostClassifier(n_estimators=9).fit(labels[:, None], labels, labels != absent)
    found = fitted.predict_proba(labels[labels != absent, None])
    assert not found[:, absent].any()
    assert np.array_equal(found.argmax(axis=1), labels[labels != absent])


def test_a_failed_fit_changes_nothing_and_roles_reach_validation():
    x = np.random.default_rng(0).normal(size=(200, 2))
    fitted = ooboost.OOBoostClassifier(n_estimators=2).fit(x, np.where(x[:, 0] > 0, "yes", "no"))
    before = fitted.predict(x)
    with pytest.raises(ooboost.ParameterError, match="cannot use the objective huber"):
        fitted.set_params(objective="huber").fit(x[:, :1], np.where(x[:, 0] > 0, "A", "B"))
    np.testing.assert_array_equal(fitted.predict(x), before)
    counts, years = (x[:, 0] > 0) * 2, np.exp(x[:, 1])
    valid = [(x, {"target": counts, "exposure": years})]
    poisson = ooboost.OOBoostRegressor(objective="poisson", n_estimators=2)
    assert list(poisson.fit(x, counts, exposure=years, valid=valid).model_.history) == ["valid_0"]

import json

import lightgbm
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xgboost

import ooboost
from ooboost import FormatError, OOBoostError, ParameterError
from scripts.exchange import OBJECTIVES
from tests.tables import job_for, mixed_table

pytestmark = pytest.mark.usefixtures("one_thread")
FEATURES = ["x", "gappy", "flag", "count", "price", "colour", "shop"]
QUIET = {"verbose": -1, "num_threads": 1, "min_data_per_group": 10, "cat_smooth": 1}


def frame_of(table):
    return table.to_pandas()[FEATURES].astype({"colour": "category", "shop": "category"})


def rows_for(objective="binary", n_rows=1500):
    table, _ = job_for(objective, n_rows)
    labels = table["y"].to_numpy()
    if objective == "multiclass":
        labels = np.unique(labels, return_inverse=True)[1]
    return frame_of(table), labels


def fit_xgboost(frame, labels, n_rounds=5, data=None, **params):
    matrix = xgboost.DMatrix(frame, labels, enable_categorical=True, **(data or {}))
    return xgboost.train({"nthread": 1, "max_depth": 4, **params}, matrix, n_rounds), matrix


def fit_lightgbm(frame, labels, n_rounds=5, data=None, **params):
    return lightgbm.train(QUIET | params, lightgbm.Dataset(frame, labels, **(data or {})), n_rounds)


def assert_close(ours, theirs):
    np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=2e-6)


@pytest.mark.parametrize("objective", [each for each in OBJECTIVES if each != "exponential"])
def test_every_shared_objective_scores_and_continues(objective, tmp_path):
    frame, labels = rows_for(objective)
    shared = {"num_class": 3} if objective == "multiclass" else {}
    data = {"group": [15] * 100} if objective == "lambdarank" else {}
    own = {"quantile_alpha": 0.8} if objective == "quantile" else {}
    first, matrix = fit_xgboost(
        frame, labels, 5, data, objective=OBJECTIVES[objective][1], **shared, **own
    )
    second = fit_lightgbm(frame, labels, 5, data, objective=OBJECTIVES[objective][2], **shared)
    roles = {"group": np.arange(1500) // 15} if data else {}
    for booster, scored, name in ((first, matrix, "m.json"), (second, frame, "m.txt")):
        booster.save_model(tmp_path / name)
        ooboost.import_model(tmp_path / name).save(tmp_path / "m.oob")
        model = ooboost.load(tmp_path / "m.oob")
        assert (model.objective, model.n_rounds) == (objective, 5)
        assert_close(model.predict(frame), booster.predict(scored))
        more = ooboost.train(frame, labels, init_model=model, n_estimators=5, **roles)
        np.testing.assert_array_equal(more.predict(frame, n_rounds=5), model.predict(frame))
        before, after = (each.evaluate(frame, target=labels, **roles) for each in (model, more))
        (metric,) = before
        assert (after[metric] < before[metric]) != (objective == "lambdarank")


@pytest.mark.parametrize(
    "params",
    [
        {"booster": "dart", "rate_drop": 0.5, "objective": "binary:logistic"},
        {"num_parallel_tree": 3, "subsample": 0.5, "objective": "reg:logistic"},
        {"objective": "reg:squaredlogerror"},
        {"max_cat_to_onehot": 1000, "grow_policy": "lossguide"},
    ],
)
def test_kinds_of_xgboost_model(params):
    frame, labels = rows_for()
    booster, matrix = fit_xgboost(frame, labels, **params)
    model = ooboost.import_model(booster)
    assert model.n_rounds == 5
    assert_close(model.predict(frame), booster.predict(matrix))
    assert_close(model.predict(frame, "contributions"), booster.predict(matrix, pred_contribs=True))
    assert "cover" in model.tree_text()


@pytest.mark.parametrize(
    "params",
    [
        {"boosting": "dart", "objective": "binary", "sigmoid": 2.5},
        {"boosting": "rf", "bagging_freq": 1, "bagging_fraction": 0.5, "objective": "binary"},
        {"zero_as_missing": True},
        {"use_missing": False, "objective": "fair"},
        {"min_gain_to_split": 1e9, "objective": "cross_entropy"},
    ],
)
def test_kinds_of_lightgbm_model(params):
    frame, labels = rows_for()
    booster = fit_lightgbm(frame, labels, **params)
    # With gaps where training had none, infinities, and levels that it never saw.
    rows = frame_of(mixed_table(800, seed=1))
    rows.loc[::7, ["x", "price", "shop"]] = np.nan
    rows.loc[1::50, ["x", "gappy"]] = [-np.inf, np.inf]
    rows["colour"] = rows["colour"].cat.rename_categories({"r": "new"})
    assert_close(ooboost.import_model(booster).predict(rows), booster.predict(rows))


def test_float64_next_to_a_threshold_goes_as_xgboost_rounds_it():
    x = np.random.default_rng(0).normal(size=(500, 1))
    booster, _ = fit_xgboost(x, np.sin(9 * x), tree_method="exact", gamma=0.5, max_depth=8)
    model = ooboost.import_model(booster)
    thresholds = model.tree_table()["threshold"].drop_null().to_numpy()
    near = np.r_[thresholds, np.nextafter(thresholds, -np.inf), np.nextafter(thresholds, np.inf)]
    assert_close(model.predict(near[:, None]), booster.predict(xgboost.DMatrix(near[:, None])))


def test_what_the_file_does_not_say(tmp_path):
    frame, labels = rows_for("multiclass")
    booster = fit_lightgbm(frame, labels, objective="multiclass", num_class=3)
    names, classes = [f"my {each}" for each in FEATURES], np.array(["z", "a", "m"])
    model = ooboost.import_model(booster, "y", feature_names=names, classes=classes)
    frame.set_axis(names, axis=1).assign(y=classes[labels]).to_csv(tmp_path / "a.csv", index=False)
    expected = classes[booster.predict(frame).argmax(axis=1)]
    assert (model.predict(tmp_path / "a.csv", "label") == expected).mean() > 0.99
    assert ooboost.train(tmp_path / "a.csv", init_model=model, n_estimators=2).n_rounds == 7

    frame, labels = rows_for("poisson")
    years = np.random.default_rng(0).uniform(0.1, 2, len(labels))
    shifted = {"base_margin": np.log(years)}
    booster, matrix = fit_xgboost(frame, labels, 5, shifted, objective="count:poisson")
    model = ooboost.import_model(booster, exposure="years")
    assert_close(model.predict(frame.assign(years=years)), booster.predict(matrix))

    sparse = scipy.sparse.random(500, 6, density=0.4, format="csr", random_state=0)
    booster, matrix = fit_xgboost(sparse, sparse.sum(axis=1).A1)
    assert_close(ooboost.import_model(booster, missing=0).predict(sparse), booster.predict(matrix))


def test_levels_that_were_not_saved_must_be_given():
    frame, labels = rows_for()
    frame["colour"] = frame["colour"].cat.rename_categories({"b": "é"})
    booster, matrix = fit_xgboost(frame, labels)
    with pytest.raises(ParameterError, match=r"lacks the levels of 'colour'.*not ASCII"):
        ooboost.import_model(booster)
    with pytest.raises(ParameterError, match="for which there is no level"):
        ooboost.import_model(booster, levels={"colour": ["é"]})
    model = ooboost.import_model(booster, levels={"colour": frame["colour"].cat.categories})
    assert_close(model.predict(frame), booster.predict(matrix))

    x = frame[["x", "count"]].to_numpy()
    booster, matrix = fit_xgboost(x, labels, data={"feature_types": ["q", "c"]})
    with pytest.raises(ParameterError, match="lacks the levels of 'f1'"):
        ooboost.import_model(booster)
    model = ooboost.import_model(booster, levels={"f1": 20})
    assert_close(model.predict(x), booster.predict(matrix))
    booster = fit_lightgbm(x, labels, data={"categorical_feature": [1]})
    assert_close(ooboost.import_model(booster).predict(x), booster.predict(x))


def test_estimators_keep_their_best_round_and_constraints(tmp_path):
    frame, labels = rows_for()
    fitted = xgboost.XGBClassifier(
        n_estimators=50, early_stopping_rounds=3, enable_categorical=True, n_jobs=1
    ).fit(frame[:1000], labels[:1000], eval_set=[(frame[1000:], labels[1000:])], verbose=False)
    fitted.save_model(tmp_path / "m.json")
    for source in (fitted, tmp_path / "m.json"):
        assert_close(ooboost.import_model(source).predict(frame), fitted.predict_proba(frame)[:, 1])
    rising = lightgbm.LGBMClassifier(n_estimators=3, monotone_constraints=[1] + [0] * 6, **QUIET)
    params = ooboost.import_model(rising.fit(frame, labels)).params
    assert (params["monotone_constraints"], params["max_leaves"]) == ({"x": 1}, 31)


def test_an_estimator_gives_its_classes_and_its_missing_value():
    frame, labels = rows_for("multiclass")
    fitted = lightgbm.LGBMClassifier(n_estimators=3, **QUIET).fit(frame, labels + 1)
    assert (ooboost.import_model(fitted).predict(frame, "label") == fitted.predict(frame)).all()
    own = {"missing": 0, "enable_categorical": True, "n_jobs": 1}
    fitted = xgboost.XGBRegressor(n_estimators=9, **own).fit(frame, labels)
    assert_close(ooboost.import_model(fitted).predict(frame), fitted.predict(frame))


def test_what_is_in_doubt_must_be_said():
    frame, labels = rows_for()
    sizes = pd.Categorical(labels * 10 + (frame["x"] > 0) * 10 + 10, ordered=True)
    mixed = pd.DataFrame({"zone": frame["count"] % 3, "size": sizes})
    plain = fit_lightgbm(frame, labels, objective="binary")
    for booster, options, message in [
        (fit_lightgbm(mixed, labels, data={"categorical_feature": ["zone"]}), {}, "'zone'"),
        (fit_lightgbm(frame, labels, objective="binary", is_unbalance=True), {}, "is_unbalance"),
        (plain, {"missing": {"prize": -1}}, "Did you mean 'price'"),
        (plain, {"levels": {"shop": 3.5}}, "a list or a count"),
        (plain, {"classes": [None, 1]}, "text or numbers"),
        (xgboost.XGBRegressor(), {}, "not been fitted"),
    ]:
        with pytest.raises(OOBoostError, match=message):
            ooboost.import_model(booster, **options)


def test_what_cannot_be_expressed_is_refused_by_name():
    frame, labels = rows_for()
    x, blank = frame[["x", "price"]], pd.DataFrame({"a": pd.Categorical(["", "b", None] * 99)})
    ordered = frame.assign(colour=frame["colour"].cat.as_ordered())
    for booster, name in [
        (fit_xgboost(x, labels, objective="binary:hinge")[0], "binary:hinge"),
        (fit_xgboost(x, np.c_[labels, labels])[0], "several targets"),
        (xgboost.train({"booster": "gblinear"}, xgboost.DMatrix(x, labels), 1), "gblinear"),
        (fit_lightgbm(x, labels, linear_tree=True), "linear trees"),
        (fit_lightgbm(x, labels, reg_sqrt=True), "reg_sqrt"),
        (fit_lightgbm(x, labels, objective="multiclassova", num_class=2), "multiclassova"),
        (fit_lightgbm(ordered, labels), "ordered"),
        (fit_lightgbm(blank, np.array([1, 0, 0] * 99)), "empty text"),
    ]:
        with pytest.raises(FormatError, match=f"Cannot import the Booster: it has .*{name}"):
            ooboost.import_model(booster)


def test_damaged_files_give_an_error_or_a_sound_model(tmp_path):
    frame, labels = rows_for(n_rows=300)
    booster, _ = fit_xgboost(frame, labels, 2)
    cyclic = json.loads(booster.save_raw("json"))
    cyclic["learner"]["gradient_booster"]["model"]["trees"][0]["left_children"][1] = 0
    text = fit_lightgbm(frame, labels, 2).model_to_string().encode()
    path, random = tmp_path / "m", np.random.default_rng(0)
    for content in (
        b"",
        booster.save_raw("ubj"),
        json.dumps(cyclic).encode(),
        text[:900],
        b'{"a":1}',
    ):
        path.write_bytes(content)
        with pytest.raises(FormatError):
            ooboost.import_model(path)
    n_refused = 0
    for content in [bytes(booster.save_raw("json")), text.partition(b"parameters:")[0]] * 60:
        changed = np.frombuffer(content, np.uint8).copy()
        changed[random.integers(len(content), size=2)] = random.choice(list(b"0123456789-"), 2)
        path.write_bytes(changed.tobytes())
        try:
            assert np.isfinite(ooboost.import_model(path).predict(frame)).all()
        except OOBoostError:
            n_refused += 1
    assert 0 < n_refused < 120
    path.write_bytes(b"\xef\xbb\xbf" + text.replace(b"\n", b" \r\n"))
    assert ooboost.import_model(path).n_rounds == 2


def test_darts_weights_are_found_where_xgboost_3_4_saves_them(tmp_path):
    frame, labels = rows_for()
    booster, matrix = fit_xgboost(frame, labels, booster="dart", rate_drop=0.5)
    saved = json.loads(booster.save_raw("json"))
    own = saved["learner"]["gradient_booster"]
    if "gbtree" in own:
        model = own["gbtree"]["model"] | {"weight_drop": own["weight_drop"]}
        saved["learner"]["gradient_booster"] = {"name": "gbtree", "model": model}
    (tmp_path / "m.json").write_text(json.dumps(saved))
    assert_close(ooboost.import_model(tmp_path / "m.json").predict(frame), booster.predict(matrix))

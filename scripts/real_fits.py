"""Takes each library from a Parquet file to a model, with parameters that mean the same in each.

The label is named y, and a ranking's groups are in f0. Imports wait, so that a process that runs
one of these pays only for its own.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

ROUNDS, LEARNING_RATE, LEAVES = 100, 0.1, 31

# Each takes the objective, the file and perhaps a validation file, and gives what scores a file.
Predict = Callable[[str], Any]


def read(path: str, objective: str) -> tuple[Any, Any, Any]:
    """The features, the labels and the groups."""
    import pandas as pd

    frame = pd.read_parquet(path)
    return frame, frame.pop("y"), frame.pop("f0").astype(int) if objective == "lambdarank" else None


def ooboost_options(objective: str, valid: str | None) -> dict[str, Any]:
    options = {"target": "y", "objective": objective, "valid": valid, "n_estimators": ROUNDS}
    options |= {"learning_rate": LEARNING_RATE, "grow_policy": "leafwise", "max_leaves": LEAVES}
    options["group"] = "f0" if objective == "lambdarank" else None
    return {name: value for name, value in options.items() if value is not None}


def fit_ooboost(objective: str, path: str, valid: str | None) -> Predict:
    import ooboost

    return ooboost.train(path, **ooboost_options(objective, valid)).predict


def lightgbm_params(objective: str, labels: Any) -> dict[str, Any]:
    # The last three are ooboost's defaults. The bins and categorical settings match already.
    return {
        "objective": "regression" if objective == "squared_error" else objective,
        "num_class": int(labels.max()) + 1 if objective == "multiclass" else 1,
        "verbose": -1,
        "learning_rate": LEARNING_RATE,
        "num_leaves": LEAVES,
        "lambda_l2": 1.0,
        "min_sum_hessian_in_leaf": 1.0,
        "min_data_in_leaf": 1,
    }


def fit_lightgbm(objective: str, path: str, valid: str | None, quantized: bool = False) -> Predict:
    import lightgbm

    def rows_of(file: str, like: Any = None) -> Any:
        frame, labels, groups = read(file, objective)
        sizes = None if groups is None else groups.value_counts(sort=False)
        return lightgbm.Dataset(frame, labels, group=sizes, reference=like)

    rows = rows_of(path)
    params = lightgbm_params(objective, rows.label) | {"use_quantized_grad": quantized}
    watched = [rows_of(valid, rows)] if valid else []
    model = lightgbm.train(
        params, rows, ROUNDS, watched, callbacks=[lightgbm.record_evaluation({})]
    )
    return lambda file: model.predict(read(file, objective)[0])


def fit_xgboost(objective: str, path: str, valid: str | None) -> Predict:
    import xgboost

    def rows_of(file: str, like: Any = None) -> Any:
        frame, labels, groups = read(file, objective)
        return xgboost.QuantileDMatrix(frame, labels, qid=groups, ref=like, enable_categorical=True)

    names = {"squared_error": "reg:squarederror", "binary": "binary:logistic", "gamma": "reg:gamma"}
    names |= {"multiclass": "multi:softprob", "lambdarank": "rank:ndcg"}
    rows = rows_of(path)
    params: dict[str, Any] = {"objective": names[objective], "eta": LEARNING_RATE, "max_depth": 0}
    params |= {"grow_policy": "lossguide", "max_leaves": LEAVES}
    if objective == "multiclass":
        params["num_class"] = int(rows.get_label().max()) + 1
    watched = [(rows_of(valid, rows), "valid")] if valid else []
    model = xgboost.train(params, rows, ROUNDS, evals=watched, verbose_eval=False)
    return lambda file: model.inplace_predict(read(file, objective)[0])


def fit_catboost(objective: str, path: str, valid: str | None) -> Predict:
    """With its own symmetric trees, of 32 leaves."""
    import catboost

    def rows_of(file: str) -> Any:
        frame, labels, groups = read(file, objective)
        levels = list(frame.select_dtypes("category"))
        frame = frame.assign(**{name: frame[name].cat.codes for name in levels})
        return catboost.Pool(frame, labels, cat_features=levels, group_id=groups)

    names = {"squared_error": "RMSE", "binary": "Logloss", "multiclass": "MultiClass"}
    names |= {"gamma": "Tweedie:variance_power=1.99", "lambdarank": "LambdaMart"}
    params = {"loss_function": names[objective], "iterations": ROUNDS, "depth": 5, "verbose": False}
    params |= {"learning_rate": LEARNING_RATE, "max_ctr_complexity": 1, "bootstrap_type": "No"}
    model = catboost.CatBoost(params | {"allow_writing_files": False, "use_best_model": False})
    model.fit(rows_of(path), eval_set=rows_of(valid) if valid else None)
    kind = {"binary": "Probability", "multiclass": "Probability", "gamma": "Exponent"}
    return lambda file: model.predict(rows_of(file), kind.get(objective, "RawFormulaVal"))


FITS: dict[str, Callable[[str, str, str | None], Predict]] = {
    "ooboost": fit_ooboost,
    "LightGBM": fit_lightgbm,
    "LightGBM quantized": functools.partial(fit_lightgbm, quantized=True),
    "XGBoost": fit_xgboost,
    "CatBoost": fit_catboost,
}

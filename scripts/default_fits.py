"""Fits each library with its own defaults. Only the objective and the columns' roles are given."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from real_tables import Rows

# Gives one response a row, for one unit of exposure.
Predict = Callable[[pd.DataFrame], Any]


def fit_ooboost(objective: str, rows: Rows, **options: Any) -> Predict:
    import ooboost

    roles = {"exposure": rows.exposures, "group": rows.groups}
    model = ooboost.train(rows.frame, rows.labels, objective=objective, **roles, **options)
    return lambda frame: model.predict(frame, "rate" if objective == "poisson" else "response")


def _as_rates(rows: Rows) -> tuple[Any, Any]:
    """For Poisson, the same loss as with an offset, which keeps each peer's own intercept."""
    return rows.labels if rows.exposures is None else rows.labels / rows.exposures, rows.exposures


def fit_lightgbm(objective: str, rows: Rows) -> Predict:
    import lightgbm

    params = {"objective": objective.replace("squared_error", "regression"), "verbose": -1}
    params |= {"num_class": int(rows.labels.max()) + 1} if objective == "multiclass" else {}
    sizes = None if rows.groups is None else pd.Series(rows.groups).value_counts(sort=False)
    labels, weights = _as_rates(rows)
    return lightgbm.train(
        params, lightgbm.Dataset(rows.frame, labels, weight=weights, group=sizes)
    ).predict


def fit_xgboost(objective: str, rows: Rows) -> Predict:
    import xgboost

    names = {"squared_error": "reg:squarederror", "binary": "binary:logistic", "gamma": "reg:gamma"}
    names |= {"multiclass": "multi:softprob", "lambdarank": "rank:ndcg", "poisson": "count:poisson"}
    params: dict[str, Any] = {"objective": names[objective]}
    params |= {"num_class": int(rows.labels.max()) + 1} if objective == "multiclass" else {}
    labels, weights = _as_rates(rows)
    matrix = xgboost.QuantileDMatrix(
        rows.frame, labels, weight=weights, qid=rows.groups, enable_categorical=True
    )
    # As many rounds as its estimators have.
    return xgboost.train(params, matrix, 100).inplace_predict


def fit_catboost(objective: str, rows: Rows) -> Predict:
    import catboost

    levels = list(rows.frame.select_dtypes("category"))

    def coded(frame: pd.DataFrame) -> pd.DataFrame:
        return frame.assign(**{name: frame[name].cat.codes for name in levels})

    names = {"squared_error": "RMSE", "binary": "Logloss", "multiclass": "MultiClass"}
    names |= {"gamma": "Tweedie:variance_power=1.99", "poisson": "Poisson"}
    labels, weights = _as_rates(rows)
    # With a log link it starts from 1, so the labels are brought to that scale.
    has_log_link = objective in ("gamma", "poisson")
    scale = np.average(labels, weights=weights) if has_log_link else 1
    params = {"loss_function": names.get(objective, "YetiRank"), "allow_writing_files": False}
    pool = catboost.Pool(
        coded(rows.frame), labels / scale, levels, weight=weights, group_id=rows.groups
    )
    model = catboost.CatBoost(params).fit(pool, verbose=False)
    kind = "Probability" if objective in ("binary", "multiclass") else "RawFormulaVal"
    return lambda frame: scale * model.predict(coded(frame), "Exponent" if has_log_link else kind)


FITS: dict[str, Callable[[str, Rows], Predict]] = {
    "ooboost": fit_ooboost,
    "CatBoost": fit_catboost,
    "XGBoost": fit_xgboost,
    "LightGBM": fit_lightgbm,
}

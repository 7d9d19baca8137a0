"""Each library's way to one method, with parameters that mean the same in each.

A peer takes the rows and ooboost's options, and bins the rows. It returns a function that trains,
which returns one that scores.
"""

from __future__ import annotations

import tempfile
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import ooboost

Options = dict[str, Any]
Trainer = Callable[[], Callable[["Rows"], Any]]


class Rows(NamedTuple):
    matrix: Any
    labels: Any
    exposure: Any = None
    group: Any = None

    def take(self, chosen: Any) -> Rows:
        return Rows(*(None if each is None else each[chosen] for each in self))

    @property
    def group_sizes(self) -> Any:
        return None if self.group is None else np.unique(self.group, return_counts=True)[1]

    def base(self, training: Rows) -> Any:
        """Given an offset, the peers leave out the intercept, so it goes in here."""
        if self.exposure is None:
            return None
        return np.log(self.exposure * training.labels.sum() / training.exposure.sum())


def with_ooboost(rows: Rows, options: Options) -> Trainer:
    folder = tempfile.TemporaryDirectory()
    roles = {"exposure": rows.exposure, "group": rows.group}
    method = options.get("tree_method")
    store = ooboost.prepare(
        rows.matrix, f"{folder.name}/store", rows.labels, tree_method=method, **roles
    )
    folder.cleanup()

    def train() -> Callable[[Rows], Any]:
        model = ooboost.train(store, **options)
        return lambda held: model.predict(held.matrix, exposure=held.exposure)

    return train


def with_xgboost(rows: Rows, options: Options) -> Trainer:
    import xgboost

    objectives = {
        "squared_error": "reg:squarederror",
        "absolute_error": "reg:absoluteerror",
        "huber": "reg:pseudohubererror",
        "quantile": "reg:quantileerror",
        "poisson": "count:poisson",
        "gamma": "reg:gamma",
        "tweedie": "reg:tweedie",
        "binary": "binary:logistic",
        "lambdarank": "rank:ndcg",
    }
    params = {"eta": 0.1, **options, "objective": objectives[options["objective"]]}
    n_rounds = params.pop("n_estimators")
    if params.get("booster") == "forest":
        params |= {"booster": "gbtree", "eta": 1, "subsample": 0.632, "reg_lambda": 1e-5}
        params["num_parallel_tree"], n_rounds = n_rounds, 1
    if "monotone_constraints" in params:
        params["monotone_constraints"] = tuple(_directions(rows, options))
    is_binned = options.get("tree_method") != "exact" and options.get("booster") != "dart"
    kind = xgboost.QuantileDMatrix if is_binned else xgboost.DMatrix
    binned = kind(rows.matrix, rows.labels, base_margin=rows.base(rows), group=rows.group_sizes)
    # A plain matrix is binned or sorted in its first round.
    xgboost.train(params | {"num_parallel_tree": 1, "max_depth": 1}, binned, 1)

    def train() -> Callable[[Rows], Any]:
        model = xgboost.train(params, binned, n_rounds)
        return lambda held: model.predict(xgboost.DMatrix(held.matrix, base_margin=held.base(rows)))

    return train


def with_lightgbm(rows: Rows, options: Options, is_quantized: bool = False) -> Trainer:
    import lightgbm

    names = {"huber_slope": "alpha", "quantile_alpha": "alpha"}
    params = {names.get(name, name): value for name, value in options.items()}
    n_rounds, booster = params.pop("n_estimators"), params.pop("booster", "gbtree")
    objective = {"squared_error": "l2", "absolute_error": "l1"}.get(options["objective"])
    params = {"min_child_samples": 1, "reg_lambda": 1, "min_child_weight": 1, **params}
    params |= {"objective": objective or options["objective"], "verbose": -1, "bagging_freq": 1}
    params |= {"num_leaves": 2 ** options["max_depth"], "use_quantized_grad": is_quantized}
    params |= {
        "dart": {
            "boosting": "dart",
            "xgboost_dart_mode": True,
            "skip_drop": 0,
            "max_drop": -1,
            "uniform_drop": True,
        },
        "forest": {"boosting": "rf", "subsample": 0.632, "reg_lambda": 0},
    }.get(booster, {})
    if "monotone_constraints" in params:
        params["monotone_constraints"] = _directions(rows, options)
    binned = lightgbm.Dataset(
        rows.matrix, rows.labels, init_score=rows.base(rows), group=rows.group_sizes, params=params
    ).construct()

    def train() -> Callable[[Rows], Any]:
        model = lightgbm.train(params, binned, n_rounds)
        return lambda held: (
            model.predict(held.matrix) * (1 if held.exposure is None else np.exp(held.base(rows)))
        )

    return train


def with_catboost(rows: Rows, options: Options) -> Trainer:
    """For timing only."""
    import catboost

    losses = {
        "absolute_error": "MAE",
        "huber": f"Huber:delta={options.get('huber_slope')}",
        "quantile": f"Quantile:alpha={options.get('quantile_alpha')}",
        "poisson": "Poisson",
        "tweedie": "Tweedie:variance_power=1.5",
        "lambdarank": "LambdaMart",
    }
    binned = catboost.Pool(rows.matrix, rows.labels, baseline=rows.base(rows), group_id=rows.group)
    binned.quantize(border_count=254)
    params = {"loss_function": losses[options["objective"]], "depth": options["max_depth"]}
    params |= {"iterations": options["n_estimators"], "learning_rate": 0.1, "bootstrap_type": "No"}
    params |= {"leaf_estimation_iterations": 1, "allow_writing_files": False, "verbose": False}
    return lambda: catboost.CatBoost(params).fit(binned).predict


def with_scikit_learn(rows: Rows, options: Options) -> Trainer:
    from sklearn import ensemble, tree

    objective, booster = options["objective"], options.get("booster")
    has_classes = objective in ("binary", "multiclass", "exponential")
    size = {"n_estimators": options["n_estimators"], "random_state": 0}
    depth = {"max_depth": options["max_depth"]}
    if booster == "forest":
        kind = ensemble.RandomForestClassifier if has_classes else ensemble.RandomForestRegressor
        share = options.get("colsample_bynode", "sqrt" if has_classes else 1.0)
        model = kind(max_features=share, n_jobs=-1, **size, **depth)
    elif booster == "adaboost":
        model = ensemble.AdaBoostClassifier(tree.DecisionTreeClassifier(**depth), **size)
    else:
        kind = (
            ensemble.GradientBoostingClassifier
            if has_classes
            else ensemble.GradientBoostingRegressor
        )
        model = kind(
            loss={"binary": "log_loss", "multiclass": "log_loss"}.get(objective, objective),
            **size,
            **depth,
        )

    def score(held: Rows) -> Any:
        found = model.predict_proba(held.matrix) if has_classes else model.predict(held.matrix)
        return found[:, 1] if found.shape[1:] == (2,) else found

    def train() -> Callable[[Rows], Any]:
        model.fit(rows.matrix, rows.labels)
        return score

    return train


def _directions(rows: Rows, options: Options) -> list[int]:
    return [options["monotone_constraints"].get(f"f{at}", 0) for at in range(rows.matrix.shape[1])]


PEERS: dict[str, Callable[[Rows, Options], Trainer]] = {
    "XGBoost": with_xgboost,
    "LightGBM": with_lightgbm,
    "LightGBM quantized": lambda rows, options: with_lightgbm(rows, options, is_quantized=True),
    "CatBoost": with_catboost,
    "scikit-learn": with_scikit_learn,
}

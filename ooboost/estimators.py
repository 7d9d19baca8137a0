"""Estimators for scikit-learn. Their parameters come from the parameter table."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ooboost import params
from ooboost.api import Model, train
from ooboost.errors import DataError, ParameterError, import_extra
from ooboost.objectives import named_loss
from ooboost.readers.names import positional_names
from ooboost.spellings import suggest

import_extra("sklearn", "sklearn")

from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, is_classifier  # noqa: E402
from sklearn.utils import multiclass, validation  # noqa: E402

# `fit` takes the roles and `valid`, and a frame or an array needs no reading options.
_GROUPS = set(params.TRAIN_GROUPS) - {params.READING, params.CONTINUING, params.CLUSTER}
_LEFT_OUT = {*params.ROLES, "positive_label", "valid", "valid_where"}
_DEFAULTS: dict[str, Any] = {
    **{each.name: None for each in params.fields_of(_GROUPS) if each.name not in _LEFT_OUT},
    "warm_start": False,
}


class _Estimator(BaseEstimator):
    model_: Model

    def __init__(self, **options: Any) -> None:
        """None stands for a parameter's default, or lets the model choose."""
        for name in options.keys() - _DEFAULTS.keys():
            advice = suggest(name, _DEFAULTS)
            raise ParameterError(f"{type(self).__name__} has no parameter {name!r}.{advice}")
        for name, value in (_DEFAULTS | options).items():
            setattr(self, name, value)

    __init__.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
        [inspect.Parameter("self", inspect.Parameter.POSITIONAL_OR_KEYWORD)]
        + [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default)
            for name, default in _DEFAULTS.items()
        ]
    )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        valid: Any = None,
        offset: Any = None,
        exposure: Any = None,
        group: Any = None,
        time: Any = None,
    ) -> Self:
        """`valid` is `(X, y)`. With `warm_start`, `n_estimators` is the total to reach."""
        roles = {"offset": offset, "exposure": exposure, "group": group, "time": time}
        # A fit that fails leaves the estimator as it was.
        fitted = copy.copy(self)._fit(X, y, sample_weight, valid, roles)
        self.__dict__ = fitted.__dict__
        return self

    def _fit(self, X: Any, y: Any, sample_weight: Any, valid: Any, roles: dict[str, Any]) -> Self:
        options = self.get_params(deep=False)
        is_new = not (options.pop("warm_start") and hasattr(self, "model_"))
        if y is None:
            raise DataError("fit requires y to be passed, but the target y is None.")
        table, labels = self._table(X, is_new), self._labels(y, is_new)
        if sample_weight is not None:
            sample_weight = validation.column_or_1d(sample_weight, dtype=float)
            if not sample_weight.any():
                raise DataError("Every sample weight is zero.")
        validation.check_consistent_length(X, labels, sample_weight)
        options |= {"weight": sample_weight, **roles}
        if valid is not None:
            options["valid"] = self._validation(valid)
        if is_new:
            usual = self._usual_objective(
                labels if sample_weight is None else labels[sample_weight != 0]
            )
            options["objective"] = options["objective"] or usual
            loss = named_loss(params.settle({"objective": options["objective"]}, _GROUPS, "fit"))
            if loss is not None and loss.has_classes != is_classifier(self):
                raise ParameterError(f"{type(self).__name__} cannot use the objective {loss.name}.")
        else:
            options["init_model"] = self.model_
            if (total := options["n_estimators"]) == self.model_.n_rounds:
                return self
            if total is None or total < self.model_.n_rounds:
                raise ParameterError(
                    f"With warm_start, n_estimators is the total, so it must be at least the "
                    f"model's {self.model_.n_rounds}, and not {total}."
                )
            options["n_estimators"] -= self.model_.n_rounds
        self.model_ = train(table, labels, **options)
        return self

    def _validation(self, valid: Any) -> Any:
        if isinstance(valid, list) and valid and isinstance(valid[0], tuple):
            return list(map(self._validation, valid))
        if not isinstance(valid, list | tuple) or len(valid) != 2:
            raise ParameterError("valid must be (X, y), or a list of those.")
        roles = dict(valid[1]) if isinstance(valid[1], Mapping) else {"target": valid[1]}
        return self._table(valid[0]), roles | {"target": self._labels(roles.get("target"), False)}

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    @property
    def feature_importances_(self) -> NDArray[np.float64]:
        """Each column's share of the gain."""
        validation.check_is_fitted(self)
        gains = self.model_.feature_importance()
        found = np.array([gains.get(name, 0.0) for name in self._names])
        return found / (found.sum() or 1)

    def _table(self, X: Any, is_new: bool = False) -> Any:
        """Columns are taken by position, as scikit-learn has them. A frame keeps its types."""
        if hasattr(X, "columns") and hasattr(X, "dtypes"):
            validation.validate_data(self, X, reset=is_new, skip_check_array=True)
            names, columns = list(map(str, X.columns)), (X[name] for name in X.columns)
        else:
            rules = {"accept_sparse": ["csr", "csc"], "ensure_all_finite": False}
            X = validation.validate_data(self, X, reset=is_new, **rules)
            names, columns = (
                positional_names(X.shape[1]),
                (_dense(X[:, at]) for at in range(X.shape[1])),
            )
        if is_new:
            self._names = names
        return X if names == self._names else dict(zip(self._names, columns, strict=True))

    def _score(self, X: Any, output: str, **shifts: Any) -> NDArray[Any]:
        validation.check_is_fitted(self)
        options = {name: getattr(self, name) for name in ("memory", "work_dir", "n_threads")}
        given = {name: each for name, each in (options | shifts).items() if each is not None}
        return self.model_.predict(self._table(X), output, **given)

    def _labels(self, y: Any, is_new: bool) -> NDArray[Any]:
        y = validation.column_or_1d(y, dtype=float, warn=True)
        validation.assert_all_finite(y, input_name="y")
        return y

    def _usual_objective(self, labels: NDArray[Any]) -> str:
        """`labels` are those of the rows that have weight."""
        return "squared_error"


def _dense(column: Any) -> NDArray[Any]:
    return column.toarray().ravel() if hasattr(column, "toarray") else column


class OOBoostRegressor(RegressorMixin, _Estimator):
    """Takes the parameters of `train`, and `warm_start`. After `fit`, `model_` is the model."""

    def predict(self, X: Any, *, offset: Any = None, exposure: Any = None) -> NDArray[Any]:
        return self._score(X, "response", offset=offset, exposure=exposure)


class OOBoostClassifier(ClassifierMixin, _Estimator):
    """Takes the parameters of `train`, and `warm_start`.

    After `fit`, `model_` is the model. Its classes are positions in `classes_`.
    """

    def predict_proba(self, X: Any, *, offset: Any = None) -> NDArray[np.float64]:
        found = self._score(X, "response", offset=offset)
        if found.ndim == 1:
            found = np.column_stack([1 - found, found])
        # A class whose rows all weigh nothing is not in the model.
        probabilities = np.zeros((len(found), len(self.classes_)))
        probabilities[:, np.array(self.model_.classes)] = found
        return probabilities

    def predict(self, X: Any, *, offset: Any = None) -> NDArray[Any]:
        positions = self._score(X, "label", offset=offset)
        return self.classes_[positions]

    def _labels(self, y: Any, is_new: bool) -> NDArray[Any]:
        y = validation.column_or_1d(y, warn=True)
        validation.assert_all_finite(y, input_name="y")
        multiclass.check_classification_targets(y)
        classes = np.unique(y)
        if is_new:
            self.classes_ = classes
        for new in np.setdiff1d(classes, self.classes_).tolist():
            raise DataError(f"y has the class {new!r}, which the model lacks.")
        return np.searchsorted(self.classes_, y)

    def _usual_objective(self, labels: NDArray[Any]) -> str:
        if (n_classes := len(np.unique(labels))) < 2:
            raise DataError("y has only one class, so there is nothing to learn.")
        return "binary" if n_classes == 2 else "multiclass"

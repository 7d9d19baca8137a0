"""Gradient-boosted trees, trained straight from files larger than memory."""

import importlib
from typing import TYPE_CHECKING, Any

from ooboost.errors import DataError, FormatError, OOBoostError, ParameterError, ResourceError

if TYPE_CHECKING:
    from ooboost.api import (
        Changes,
        Model,
        Round,
        Store,
        import_model,
        inspect,
        load,
        open_store,
        prepare,
        train,
    )
    from ooboost.estimators import OOBoostClassifier as OOBoostClassifier
    from ooboost.estimators import OOBoostRegressor as OOBoostRegressor
    from ooboost.plotting.report import explain
    from ooboost.selection.cross_validation import CrossValidation, cv
    from ooboost.selection.features import Selection, select_features
    from ooboost.selection.tuning import Tuning, tune

__all__ = [
    "Changes",
    "CrossValidation",
    "DataError",
    "FormatError",
    "Model",
    "OOBoostError",
    "ParameterError",
    "ResourceError",
    "Round",
    "Selection",
    "Store",
    "Tuning",
    "cv",
    "explain",
    "import_model",
    "inspect",
    "load",
    "open_store",
    "prepare",
    "select_features",
    "train",
    "tune",
]
_HOMES = {
    # These are not in __all__, since importing them needs scikit-learn.
    "estimators": ["OOBoostClassifier", "OOBoostRegressor"],
    "plotting.report": ["explain"],
    "selection.cross_validation": ["CrossValidation", "cv"],
    "selection.features": ["Selection", "select_features"],
    "selection.tuning": ["Tuning", "tune"],
    "api": __all__,
}


def __getattr__(name: str) -> Any:
    # NumPy and Arrow load on first use, so that the command line starts at once.
    if name == "plotting":
        return importlib.import_module("ooboost.plotting")
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"ooboost.{module}"), name)
    raise AttributeError(f"module 'ooboost' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})

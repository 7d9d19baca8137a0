"""Leaves out some of a prepared store's features, without copying it."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from ooboost.errors import DataError
from ooboost.params import Params
from ooboost.readers.names import expand_pattern, matching_names, resolve_name
from ooboost.schema import Schema
from ooboost.store.store import Store


def narrow_store(store: Store, params: Params, earlier: Schema | None) -> Store:
    """To what `features` and `drop` leave, and to the features of a model that is continued."""
    names = dict.fromkeys(store.feature_names)

    def match(option: str, patterns: Iterable[str]) -> set[str]:
        # What the store was prepared with may name columns that it has left out.
        spent = {*(store.settings[option] or ()), *store.schema.roles.values()}
        found: set[str] = set()
        for pattern in patterns:
            matches = expand_pattern(pattern, names)
            if not matches and pattern not in spent:
                matches = [resolve_name(pattern, names, "The store")]
            found.update(matches)
        return found

    kept = set(names)
    if params.features is not None and params.features != store.settings["features"]:
        kept = match("features", params.features)
    kept -= match("drop", params.drop)
    if earlier is not None:
        own = [feature.name for feature in earlier.features]
        respelled = (matching_names(name, names) for name in own if name not in names)
        kept &= set(own).union(*respelled)
    if not kept:
        raise DataError("The store has no feature left to learn from.")
    return store.with_features(np.flatnonzero([name in kept for name in names]))

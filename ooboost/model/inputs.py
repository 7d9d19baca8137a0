"""Opens data that is to be read as a finished schema has it: for scoring or validation."""

from __future__ import annotations

import dataclasses
import os
from typing import Any

from ooboost.errors import DataError
from ooboost.params import READING, Params, fields_of
from ooboost.progress import logger
from ooboost.schema import Schema
from ooboost.store.folder import is_store, open_store
from ooboost.store.roles import Table, open_table
from ooboost.store.store import Store


def open_features(data: Any, schema: Schema, params: Params, *roles: Any) -> Table:
    """An absent feature is an error, even one that no tree uses."""
    if is_store(data):
        data, params = _files_behind(data if isinstance(data, Store) else open_store(data), params)
    table = open_table(data, params, schema.missing, *roles)
    for feature in schema.features:
        table.source.resolve(feature.name)
    return table


def open_labelled(
    data: Any, schema: Schema, params: Params, target: Any = None, weight: Any = None
) -> Table:
    """The roles default to the schema's. Data without its weight column is unweighted."""
    if target is None and schema.target.name == "(target)":
        raise DataError(
            "Training took its labels from an array, so these rows need theirs too: pass "
            "valid=(X, y) to train, or target=y to evaluate."
        )
    target = schema.target.name if target is None else target
    table = open_features(data, schema, params, target, weight)
    if weight is None and schema.weight is not None:
        try:
            return dataclasses.replace(table, weight=table.source.resolve(schema.weight))
        except DataError:
            logger.info(
                "%s has no column %r, so it is unweighted", table.source.name, schema.weight
            )
    return table


def _files_behind(store: Store, params: Params) -> tuple[list[str], Params]:
    """Bins cannot be scored exactly by just any model, so the rows are read from their source."""
    paths = [source.path for source in store.sources]
    if not paths or not all(map(os.path.exists, paths)):
        raise DataError(
            f"A store is scored from the local files that it was made from, and those of "
            f"{store.path} are not there. Pass the data itself."
        )
    store.check_sources()
    saved = {
        field.name: store.settings[field.name]
        for field in fields_of([READING])
        if getattr(params, field.name) is None
    }
    return paths, dataclasses.replace(params, **saved)

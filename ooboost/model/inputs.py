"""Opens data that is to be read as a finished schema has it: for scoring or validation."""

from __future__ import annotations

import dataclasses
import os
from typing import Any

from ooboost.errors import DataError
from ooboost.params import READING, Params, fields_of
from ooboost.progress import logger
from ooboost.schema import Missing, Schema
from ooboost.store.folder import is_store, open_store
from ooboost.store.roles import Table, open_table
from ooboost.store.store import Store


def open_rows(data: Any, missing: Missing, params: Params, *roles: Any) -> Table:
    if not is_store(data):
        return open_table(data, params, missing, *roles)
    store = data if isinstance(data, Store) else open_store(data)
    return _open_source_of(store, missing, params, *roles)


def open_features(data: Any, schema: Schema, params: Params, *roles: Any) -> Table:
    """An absent feature is an error, even one that no tree uses."""
    table = open_rows(data, schema.missing, params, *roles)
    if table.array_width is not None:
        _check_array(table, table.array_width, schema)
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


def _check_array(table: Table, width: int, schema: Schema) -> None:
    first = schema.features[0].name
    if not (first[:1] == "f" and first[1:].isdigit()):
        raise DataError(
            f"The model finds its features by name, such as {first!r}, and an array has no names. "
            "Pass a data frame or a dict of columns."
        )
    # Labels that were a column of the training array need not be in this one.
    n_roles = sum(
        role not in (None, "(target)", "(weight)") for role in (schema.target.name, schema.weight)
    )
    if schema.array_width is None:
        return
    if table.source.label is None and not 0 <= schema.array_width - width <= n_roles:
        raise DataError(f"The array has {width} columns, and training's had {schema.array_width}.")
    # A LIBSVM file may end early. One that goes further most likely counts from 1.
    if width > schema.array_width:
        raise DataError(
            f"{table.source.name} has the index {width - 1}, and training's matrix had columns 0 "
            f"to {schema.array_width - 1}. Indices are never shifted, so write them from 0."
        )


def _open_source_of(store: Store, missing: Missing, params: Params, *roles: Any) -> Table:
    """Bins cannot be scored exactly by just any model, so the rows are read from their source."""
    store.check_sources()
    saved = {field.name: store.settings[field.name] for field in fields_of([READING])}
    filters = [f"({each})" for each in (saved["where"], params.where) if each]
    params = dataclasses.replace(params, **{**saved, "where": " AND ".join(filters) or None})
    if store.sources and all(os.path.exists(each.path) for each in store.sources):
        table = open_table(store.settings["data"], params, missing, *roles)
        if store.has_same_files(table.source.files):
            return table
    raise DataError(
        f"A store is scored from the local files that it was made from, and those of {store.path} "
        "are gone or have had others added. Pass the data itself."
    )

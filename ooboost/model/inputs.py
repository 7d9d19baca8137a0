"""Opens data that is to be read as a finished schema has it: for scoring or validation."""

from __future__ import annotations

import dataclasses
from typing import Any

from ooboost.errors import DataError
from ooboost.params import Params
from ooboost.progress import logger
from ooboost.schema import Missing, Schema
from ooboost.store.folder import is_store, open_store
from ooboost.store.origins import can_read_again, open_files_of, with_settings
from ooboost.store.roles import Table, check_columns, open_table
from ooboost.store.store import Store


def open_rows(data: Any, missing: Missing, params: Params, *roles: Any) -> Table:
    if not is_store(data):
        return open_table(data, params, missing, *roles)
    store = data if isinstance(data, Store) else open_store(data)
    return _open_source_of(store, missing, params, *roles)


def open_features(data: Any, schema: Schema, params: Params, *roles: Any) -> Table:
    table = open_rows(data, schema.missing, params, *roles)
    check_columns(table, schema)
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


def _open_source_of(store: Store, missing: Missing, params: Params, *roles: Any) -> Table:
    """Bins cannot be scored exactly by just any model, so the rows are read from their source."""
    store.check_sources()
    if not can_read_again(store):
        raise DataError(
            f"A store is scored from the local files that it was made from, and {store.path} has "
            "rows without one. Pass the data itself."
        )
    filters = [f"({each})" for each in (store.settings["where"], params.where) if each]
    params = dataclasses.replace(with_settings(store, params), where=" AND ".join(filters) or None)
    return open_files_of(store, dict(store.origins), missing, params, *roles)

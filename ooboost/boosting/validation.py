"""Makes sense of `valid`: which sets it names, and which of their rows."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping
from typing import Any

from ooboost.errors import ParameterError
from ooboost.model.inputs import open_for
from ooboost.params import MEASURED_ROLES, Params
from ooboost.schema import Schema
from ooboost.store.folder import is_store
from ooboost.store.roles import Table
from ooboost.store.sources import is_path


def open_validation(schema: Schema, params: Params, training: Table | None) -> dict[str, Table]:
    """`training` is None where the training rows come from a store."""
    tables = {}
    for name, data in _name_sets(params.valid, schema).items():
        has_labels = isinstance(data, tuple) and len(data) in (2, 3) and not is_path(data[0])
        data, *arrays = data if has_labels else [data]
        roles = dict(zip(MEASURED_ROLES, arrays, strict=False))
        if len(arrays) == 1 and isinstance(arrays[0], Mapping):
            roles = dict(arrays[0])
            for role in roles.keys() - set(MEASURED_ROLES):
                raise ParameterError(
                    f"valid has {role!r}, and the roles are {', '.join(MEASURED_ROLES)}."
                )
        # A store has had its own filter.
        inherits = params.valid_where is None and not is_store(data)
        own = params if inherits else dataclasses.replace(params, where=params.valid_where)
        tables[name] = table = open_for(data, schema, own, roles)
        if inherits and params.where and training and _is_same(table, training):
            raise ParameterError(
                "valid is the training data, and where would pick the training rows from it again. "
                "Choose the validation rows with valid_where."
            )
    return tables


def _name_sets(valid: Any, schema: Schema) -> dict[str, Any]:
    if valid is None:
        return {}
    if isinstance(valid, Mapping | list) and not valid:
        raise ParameterError("valid is empty.")
    if isinstance(valid, Mapping):
        is_table = schema.target.name in valid or all(f.name in valid for f in schema.features)
        if not is_table:
            return {str(name): data for name, data in valid.items()}
    elif isinstance(valid, list) and not all(map(is_path, valid)):
        return {f"valid_{index}": data for index, data in enumerate(valid)}
    return {"valid": valid}


def _is_same(first: Table, second: Table) -> bool:
    files = [sorted(map(os.path.realpath, each.source.files)) for each in (first, second)]
    return first.data is second.data or (bool(files[0]) and files[0] == files[1])

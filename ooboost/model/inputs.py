"""Opens data that is to be read as a finished schema has it: for scoring or validation."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from ooboost.errors import DataError
from ooboost.params import COLUMNS, MEASURED_ROLES, SCORE_GROUPS, Params, settle
from ooboost.schema import Missing, Schema
from ooboost.store.folder import is_store, open_store
from ooboost.store.origins import can_read_again, open_files_of, with_settings
from ooboost.store.roles import Table, check_columns, open_table
from ooboost.store.store import Store

# Rows can be measured without these.
_OPTIONAL = ("weight", "group")
SHIFTS = ("offset", "exposure")


def shifts_for(output: str) -> Sequence[str]:
    """Those that rows need in order to give it."""
    return {"leaf": (), "rate": SHIFTS[:1]}.get(output, SHIFTS)


def settle_scoring(
    options: dict[str, Any], roles: Sequence[str], job: str, groups: Sequence[str] = SCORE_GROUPS
) -> tuple[Params, dict[str, Any]]:
    given = settle({role: options.pop(role, None) for role in roles}, [COLUMNS], job)
    return settle(options, groups, job), given.roles


def open_rows(
    data: Any,
    missing: Missing,
    params: Params,
    roles: Mapping[str, Any],
    optional: Collection[str] = (),
) -> Table:
    """Bins cannot be scored exactly by just any model, so a store's rows come from their source."""
    if not is_store(data):
        return open_table(data, params, missing, roles, optional=optional)
    store = data if isinstance(data, Store) else open_store(data)
    store.check_sources()
    if not can_read_again(store):
        raise DataError(
            f"A store is scored from the local files that it was made from, and {store.path} has "
            "rows without one. Pass the data itself."
        )
    filters = [f"({each})" for each in (store.settings["where"], params.where) if each]
    params = dataclasses.replace(with_settings(store, params), where=" AND ".join(filters) or None)
    return open_files_of(store, dict(store.origins), missing, params, roles, optional)


def open_for(
    data: Any,
    schema: Schema,
    params: Params,
    given: Mapping[str, Any],
    wanted: Collection[str] = MEASURED_ROLES,
    may_lack: Collection[str] = (),
) -> Table:
    """With the `wanted` roles, which default to the schema's."""
    roles, optional, may_lack = {}, [], {*may_lack, *_OPTIONAL}
    for role in wanted:
        name, own = schema.roles[role], given.get(role)
        if own is not None and name is None and role not in _OPTIONAL:
            raise DataError(f"The model was trained without an {role}, so rows cannot have one.")
        if own is None and name == f"({role})" and role not in may_lack:
            valid = (
                "valid=(X, y)" if role == "target" else f"valid=(X, {{'target': y, {role!r}: ...}})"
            )
            raise DataError(
                f"Training took its {role} from an array, so these rows need theirs too: pass "
                f"{valid} to train, or {role}= in scoring."
            )
        roles[role] = name if own is None else own
        optional += [role] * (own is None and role in may_lack)
    table = open_rows(data, schema.missing, params, roles, optional)
    check_columns(table, schema)
    return table

"""Goes back from a store to the files that its rows came from."""

from __future__ import annotations

import contextlib
import dataclasses
import os
from collections.abc import Collection, Container, Mapping
from typing import Any

from ooboost.errors import DataError
from ooboost.params import BINS, COLUMNS, READING, Params
from ooboost.schema import Missing
from ooboost.store.roles import Table, open_table
from ooboost.store.sources import list_files
from ooboost.store.store import Store


def with_settings(store: Store, params: Params) -> Params:
    """The parameters, with the columns, reading options and bins of the store."""
    names = params.of_groups(COLUMNS, READING, BINS)
    return dataclasses.replace(params, **{name: store.settings[name] for name in names})


def files_in(places: list[str]) -> list[str]:
    """A place that cannot be listed has none."""
    found: list[str] = []
    for place in places:
        with contextlib.suppress(DataError):
            found += list_files([place])
    return found


def has_other_files(store: Store) -> bool:
    """Whether `update` would add or drop a file. A store does not need its files to be there."""
    listed = set(files_in(store.settings["data"]))
    own = {source.path for source in store.sources}
    expected = {source.path for source in store.sources if not source.is_appended}
    return bool(listed) and bool(listed - own or expected - listed)


def can_read_again(store: Store) -> bool:
    paths = {source.path for source in store.sources if os.path.isfile(source.path)}
    return all(origin in paths for origin, _ in store.origins)


def open_files_of(
    store: Store,
    only: Container[str],
    missing: Missing,
    params: Params,
    roles: Mapping[str, Any],
    optional: Collection[str] = (),
) -> Table:
    """They are found through the store's folders, which may give them partition columns."""
    places = [*store.settings["appended"], *store.settings["data"]]
    places = [place for place in places if any(path in only for path in files_in([place]))]
    return open_table(
        places,
        params,
        missing,
        roles,
        optional=optional,
        only=only,
        habits=store.settings["habits"],
    )

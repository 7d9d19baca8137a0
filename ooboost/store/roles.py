"""Opens a job's data, and decides which of its columns plays which part."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Collection, Container, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from ooboost.errors import DataError, ParameterError
from ooboost.params import READING, ROLES, Params
from ooboost.progress import logger
from ooboost.readers import Kind, LateKindError, ReadOptions, Request, Source, open_source
from ooboost.readers.names import expand_pattern, named_position
from ooboost.readers.source import Habits
from ooboost.resources import MIB, Resources
from ooboost.schema import Feature, Schema, Target

Result = TypeVar("Result")

LEAST_BATCH_BYTES = MIB
_BATCH_SIZES = (16 * MIB, 8 * MIB, 4 * MIB, 2 * MIB, LEAST_BATCH_BYTES)


@dataclass(frozen=True)
class Table:
    """A source, and its own spelling of the column of each role that it has."""

    data: Any
    source: Source
    where: str | None
    roles: Mapping[str, str]
    # The files or tables in which rows of weight 0 have been left out so far.
    with_gaps: set[str] = dataclasses.field(default_factory=set)

    @property
    def target(self) -> str | None:
        return self.roles.get("target")

    @property
    def weight(self) -> str | None:
        return self.roles.get("weight")

    @property
    def array_width(self) -> int | None:
        return self.data.shape[-1] if isinstance(self.data, np.ndarray) else self.source.width

    def schema(self, features: Sequence[Feature], target: Target, params: Params) -> Schema:
        # A file of entries is as wide as its highest index happens to be.
        width = None if self.source.files else self.array_width
        later = map(self.roles.get, ROLES[2:])
        return Schema(tuple(features), target, self.weight, params.missing or {}, width, *later)

    def with_roles(self, schema: Schema) -> Schema:
        """Another table's schema, with this one's columns for all roles but the target."""
        roles: dict[str, Any] = {role: self.roles.get(role) for role in ROLES[1:]}
        return dataclasses.replace(schema, **roles)


def open_table(
    data: Any,
    params: Params,
    missing: Mapping[str, Sequence[float | str]],
    roles: Mapping[str, Any],
    *,
    optional: Collection[str] = (),
    only: Container[str] | None = None,
    habits: Habits | None = None,
) -> Table:
    """Each role is a column's name, an array, or None. The source may lack `optional` ones."""
    attached = {
        f"({role})": each for role, each in roles.items() if not isinstance(each, str | None)
    }
    names = {
        role: each if isinstance(each, str) else f"({role})"
        for role, each in roles.items()
        if each is not None
    }
    options = ReadOptions(
        **params.of_groups(READING),
        missing=missing,
        missing_exempt=list(names.values()),
        only=only,
        habits=habits or {},
    )
    source, found = open_source(data, options, attached), {}
    for role, name in names.items():
        try:
            found[role] = source.resolve(name)
        except DataError:
            if role not in optional:
                raise
            logger.info("%s has no column %r, so its rows have no %s", source.name, name, role)
    for (role, name), (other, same) in itertools.combinations(found.items(), 2):
        if name == same:
            raise ParameterError(f"Column {name!r} cannot be both the {role} and the {other}.")
    return Table(data, source, params.where, found)


def open_training_table(data: Any, params: Params) -> Table:
    """Its target is None where neither the parameters nor the format name one."""
    table = open_table(data, params, params.missing or {}, params.roles)
    if table.target or not table.source.label:
        return table
    return dataclasses.replace(table, roles={"target": table.source.label, **table.roles})


def open_labelled_table(data: Any, params: Params) -> Table:
    table = open_training_table(data, params)
    if table.target is None:
        raise ParameterError("Name the column to predict with target.")
    return table


def choose_features(table: Table, params: Params) -> dict[str, Kind]:
    """The features in order, each with the kind that it is read as."""
    source = table.source
    for name in params.missing or ():
        if name != "*":
            source.resolve(name)
    taken = {*table.roles.values(), source.label}
    taken |= {_own_column(table.data, role) for role in params.roles.values()}
    if params.features is None:
        names = [name for name in source.kinds if name not in source.optional]
    else:
        names = match_names(params.features, source)
    left_out = taken | set(match_names(params.drop, source))
    categorical = set(match_names(params.categorical, source))
    kinds = {
        name: Kind.TEXT if name in categorical else source.kinds[name]
        for name in names
        if name not in left_out
    }
    if not kinds:
        raise DataError(f"{source.name} has no column left to learn from.")
    return kinds


def check_columns(table: Table, schema: Schema) -> None:
    """An absent feature is an error, even one that no tree uses."""
    if table.array_width is not None:
        _check_array(table, table.array_width, schema)
    for feature in schema.features:
        table.source.resolve(feature.name)


def _check_array(table: Table, width: int, schema: Schema) -> None:
    first = schema.features[0].name
    if not (first[:1] == "f" and first[1:].isdigit()):
        raise DataError(
            f"Features are found by name, such as {first!r}, and an array has no names. "
            "Pass a data frame or a dict of columns."
        )
    # Labels that were a column of the training array need not be in this one.
    n_roles = sum(name not in (None, f"({role})") for role, name in schema.roles.items())
    if schema.array_width is None:
        last = max(named_position(feature.name) or 0 for feature in schema.features)
        if table.source.label is not None and width > last + 1:
            logger.warning(
                "%s has indices up to %d. Those above %d are not features, and are ignored.",
                table.source.name,
                width - 1,
                last,
            )
        return
    if table.source.label is None and not 0 <= schema.array_width - width <= n_roles:
        raise DataError(f"The array has {width} columns, and training's had {schema.array_width}.")
    # A LIBSVM file may end early. One that goes further most likely counts from 1.
    if width > schema.array_width:
        raise DataError(
            f"{table.source.name} has the index {width - 1}, and training's matrix had columns 0 "
            f"to {schema.array_width - 1}. Indices are never shifted, so write them from 0."
        )


def with_late_kinds(table: Table, resources: Resources, survey: Callable[[], Result]) -> Result:
    """Starts again if a column that began blank turns out not to hold numbers.

    Looking ahead at once would cost a pass over every file that has an empty column.
    """
    try:
        return survey()
    except LateKindError:
        if not table.source.settle_blanks(resources.n_threads):
            raise
    return survey()


def _own_column(data: Any, role: Any) -> str | None:
    """The column that a series is, as in `train(frame, frame["y"])`, which is then no feature.

    Its name alone proves nothing, since `1 / frame["x"]` is still called x.
    """
    name = getattr(role, "name", None)
    if name is None or name not in getattr(data, "column_names", getattr(data, "columns", ())):
        return None
    return str(name) if np.array_equal(role, data[name]) else None


def match_names(patterns: Sequence[str], source: Source) -> list[str]:
    names = []
    for pattern in patterns:
        names += expand_pattern(pattern, source.kinds) or [source.resolve(pattern)]
    return list(dict.fromkeys(names))


def fit_request(
    source: Source, request: Request, other_needs: int, resources: Resources
) -> Request:
    """The request, with the largest batches that leave `other_needs` bytes of the budget."""
    for batch_bytes in _BATCH_SIZES:
        request = dataclasses.replace(
            request, batch_bytes=batch_bytes, n_threads=resources.n_threads
        )
        needed = reading_memory(source, request) + other_needs
        if needed <= resources.spare_memory():
            return request
    resources.require_memory(needed, f"work on {source.name}")
    return request


def reading_memory(source: Source, request: Request) -> int:
    """The reader's own needs, and room to copy a batch's columns as they are encoded."""
    return source.memory_needed(request) + 3 * request.batch_bytes

"""Opens a job's data, and decides which of its columns plays which part."""

from __future__ import annotations

import dataclasses
import fnmatch
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from ooboost.errors import DataError, ParameterError
from ooboost.params import READING, Params
from ooboost.readers import Kind, LateKindError, ReadOptions, Request, Source, open_source
from ooboost.resources import MIB, Resources
from ooboost.schema import Feature, Schema, Target

Result = TypeVar("Result")

LEAST_BATCH_BYTES = MIB
_BATCH_SIZES = (16 * MIB, 8 * MIB, 4 * MIB, 2 * MIB, LEAST_BATCH_BYTES)


@dataclass(frozen=True)
class Table:
    """A source, and its own spellings of the target's and the weight's names."""

    data: Any
    source: Source
    where: str | None
    target: str | None
    weight: str | None

    @property
    def roles(self) -> dict[str, str | None]:
        return {"target": self.target, "weight": self.weight}

    @property
    def array_width(self) -> int | None:
        return self.data.shape[-1] if isinstance(self.data, np.ndarray) else self.source.width

    def schema(self, features: Sequence[Feature], target: Target, params: Params) -> Schema:
        # A file of entries is as wide as its highest index happens to be.
        width = None if self.source.files else self.array_width
        return Schema(tuple(features), target, self.weight, params.missing or {}, width)


def open_table(
    data: Any,
    params: Params,
    missing: Mapping[str, Sequence[float | str]],
    target: Any = None,
    weight: Any = None,
    *,
    only: Container[str] | None = None,
) -> Table:
    """`target` and `weight` are each a column's name, an array, or None."""
    roles = {"(target)": target, "(weight)": weight}
    attached = {key: role for key, role in roles.items() if not isinstance(role, str | None)}
    names = [key if key in attached else role for key, role in roles.items()]
    options = ReadOptions(
        **params.of_groups(READING),
        missing=missing,
        missing_exempt=[name for name in names if name is not None],
        only=only,
    )
    source = open_source(data, options, attached)
    target, weight = (name and source.resolve(name) for name in names)
    return Table(data, source, params.where, target, weight)


def open_training_table(data: Any, params: Params) -> Table:
    """Its target is None where neither the parameters nor the format name one."""
    table = open_table(data, params, params.missing or {}, params.target, params.weight)
    return table if table.target else dataclasses.replace(table, target=table.source.label)


def open_labelled_table(data: Any, params: Params) -> Table:
    table = open_training_table(data, params)
    if table.target is None:
        raise ParameterError("Name the column to predict with target.")
    return table


def choose_features(table: Table, params: Params) -> dict[str, Kind]:
    """The features in order, each with the kind that it is read as."""
    source = table.source
    if table.target and table.target == table.weight:
        raise ParameterError(f"Column {table.target!r} cannot be both the target and the weight.")
    for name in params.missing or ():
        if name != "*":
            source.resolve(name)
    taken = {table.target, table.weight, source.label}
    taken |= {_own_column(table.data, role) for role in (params.target, params.weight)}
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
        # A column's own name wins over reading it as a pattern.
        matches = [pattern] if pattern in source.kinds else fnmatch.filter(source.kinds, pattern)
        names += matches or [source.resolve(pattern)]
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

"""Turns a reader's batches into the arrays that kernels take, and checks labels and weights."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Generator, Iterator, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np
import xxhash
from numpy.typing import NDArray

from ooboost.blocks import Floats
from ooboost.errors import DataError, NoRowsError
from ooboost.objectives import Loss, Objective
from ooboost.progress import Progress, logger
from ooboost.readers import Batch, Column, Kind, Levels, Request, Source, Sparsity
from ooboost.readers.arrays import text_array
from ooboost.schema import LARGEST_LABEL, LARGEST_WEIGHT, Feature, Target, label_key
from ooboost.store.columns import Columns
from ooboost.store.levels import find_levels
from ooboost.store.roles import Table
from ooboost.store.store import LABELS, RANGES, ROLE_PARTS

# How a time column of each kind is read, unless as a number.
_CLOCKS: dict[Kind | None, Kind] = {
    Kind.TIMESTAMP: Kind.TIMESTAMP,
    Kind.TEXT: Kind.TIMESTAMP,
    Kind.DURATION: Kind.DURATION,
}


class Rows(NamedTuple):
    columns: Columns
    # Those of the roles, by the part of a store that holds them.
    numbers: dict[str, Floats]
    origin: str
    # By column, the rows so far with a level that is not in the schema.
    unseen: dict[str, int]


def numbers(column: Column) -> NDArray[Any]:
    assert not isinstance(column, Levels)
    return column


def levels(column: Column) -> Levels:
    assert isinstance(column, Levels)
    return column


def kinds_of(features: Sequence[Feature]) -> dict[str, Kind]:
    kinds = {kind.value: kind for kind in Kind}
    return {feature.name: kinds[feature.kind] for feature in features}


def request_rows(table: Table, features: dict[str, Kind], target_kind: Kind) -> Request:
    kinds = {"target": target_kind, "group": Kind.TEXT}
    if (clock := table.source.kinds.get(table.roles.get("time", ""))) in _CLOCKS:
        kinds["time"] = _CLOCKS[clock]
    roles = {name: kinds.get(role, Kind.NUMBER) for role, name in table.roles.items()}
    return Request({**features, **roles}, dense=list(roles))


def feature_sparsity(source: Source, request: Request) -> Sparsity:
    """As `Source.sparsity`, for any source, and without the columns that have roles."""
    n_features = len(request.columns) - len(request.dense)
    sparsity = source.sparsity(request) or Sparsity(np.zeros(n_features, bool), 0.0, 0.0)
    return dataclasses.replace(sparsity, is_sparse=sparsity.is_sparse[:n_features])


def labelled_batches(
    table: Table, request: Request, stage: str, loss: Loss | None
) -> Iterator[Batch]:
    """The batches, with sound values in their roles, and without their rows of weight 0."""
    assert table.target is not None
    batches = table.source.read(request)
    is_empty = True
    # Left open, the reader and its thread would last as long as an error's traceback.
    with contextlib.closing(batches), Progress(stage, "rows", table.source.n_rows) as progress:
        for batch in batches:
            progress.advance(batch.n_rows, batch.progress)
            if table.weight is not None:
                n_rows, batch = batch.n_rows, _drop_weightless(batch, table.weight)
                table.with_gaps.update([batch.origin] * (batch.n_rows < n_rows))
            target = batch.columns[table.target]
            if is_missing(target).any():
                _refuse_unlabelled(table.target, batch, batches)
            if not isinstance(target, Levels):
                too_large = np.abs(target.astype(float)) > LARGEST_LABEL
                _refuse_any(too_large, batch, table.target, f"a label within ±{LARGEST_LABEL:g}")
                if loss is not None:
                    is_unfit, needs = loss.unfit_labels(target)
                    _refuse_any(is_unfit, batch, table.target, needs)
            if batch.n_rows:
                is_empty = False
                yield batch
        if is_empty:
            raise no_rows(table)


def no_rows(table: Table) -> NoRowsError:
    weighted = "" if table.weight is None else " with a weight above 0"
    filtered = "" if table.where is None else f" where {table.where}"
    return NoRowsError(f"{table.source.name} gave no rows{weighted}{filtered}.")


def role_numbers(batch: Batch, table: Table) -> dict[str, Floats]:
    """All but the labels, checked, and by the part of a store that holds them."""
    found = {}
    for role, name in table.roles.items():
        part, column = ROLE_PARTS[role], batch.columns[name]
        if isinstance(column, Levels) and role == "group":
            _refuse_any(column.codes < 0, batch, name, "a group")
            hashes = map(xxhash.xxh3_64_intdigest, map(str.encode, column.values.to_pylist()))
            found[part] = np.fromiter(hashes, np.uint64).view(float)[column.codes]
        elif role != "target":
            found[part] = values = numbers(column).astype(float)
            is_sound = (values >= RANGES[part][0]) & (values <= RANGES[part][1])
            needs = "an exposure above 0" if role == "exposure" else f"a finite {role}"
            _refuse_any(~is_sound, batch, name, needs)
    return found


def is_missing(column: Column) -> NDArray[np.bool_]:
    return column.codes < 0 if isinstance(column, Levels) else column != column


def _refuse_any(is_bad: NDArray[np.bool_], batch: Batch, name: str, expected: str) -> None:
    if is_bad.any():
        row = int(is_bad.argmax())
        column = batch.columns[name]
        if is_missing(column)[row]:
            shown = "no value"
        elif isinstance(column, Levels):
            shown = repr(column.values[int(column.codes[row])].as_py())
        else:
            shown = repr(column[row].item())
        raise DataError(f"{batch.locate(row)}: column {name!r} has {shown}, and needs {expected}.")


def _refuse_unlabelled(target: str, batch: Batch, rest: Iterator[Batch]) -> NoReturn:
    is_unlabelled = is_missing(batch.columns[target])
    first = batch.locate(int(is_unlabelled.argmax()))
    count = is_unlabelled.sum() + sum(is_missing(each.columns[target]).sum() for each in rest)
    quoted = target if target.isidentifier() else '"{}"'.format(target.replace('"', '""'))
    raise DataError(
        f"The target {target!r} is missing in {count:,} row{'s' * bool(count > 1)}, first at "
        f"{first}. Fill in the labels, or leave those rows out with "
        f"where='{quoted} IS NOT NULL'."
    )


def _drop_weightless(batch: Batch, weight: str) -> Batch:
    weights = numbers(batch.columns[weight]).astype(float)
    is_sound = (weights >= 0) & (weights <= LARGEST_WEIGHT)
    _refuse_any(~is_sound, batch, weight, f"a weight from 0 to {LARGEST_WEIGHT:g}")
    if weights.all():
        return batch
    rows = np.flatnonzero(weights)
    columns: dict[str, Column] = {
        name: Levels(column.codes[rows], column.values)
        if isinstance(column, Levels)
        else column[rows]
        for name, column in batch.columns.items()
    }
    return dataclasses.replace(
        batch,
        n_rows=len(rows),
        columns=columns,
        sparse=batch.sparse and batch.sparse.take(rows),
        locate=lambda row: batch.locate(int(rows[row])),
    )


def _stored_labels(column: Column, target: Target) -> Floats:
    """As a store holds them. A text label that the target does not have is -1."""
    if isinstance(column, Levels):
        known = {label_key(str(label)): index for index, label in enumerate(target.labels or ())}
        positions = [known.get(label_key(text), -1) for text in column.values.to_pylist()]
        return np.array([*positions, -1], float)[column.codes]
    return column.astype(float)


class Encoder:
    """Reads data as a finished schema has it. A level that is not in the schema is missing."""

    def __init__(self, features: Sequence[Feature]) -> None:
        self.kinds = kinds_of(features)
        self._positions = {name: position for position, name in enumerate(self.kinds)}
        self._levels = {
            feature.name: text_array(feature.levels)
            for feature in features
            if feature.levels is not None
        }
        self.unseen = dict.fromkeys(self._levels, 0)
        self._n_rows = 0

    def columns(self, batch: Batch) -> Columns:
        names = [name for name in batch.columns if name in self._positions]
        dense = [self._encode(name, batch.columns[name]) for name in names]
        features = np.array([self._positions[name] for name in names], np.int32)
        self._n_rows += batch.n_rows
        return Columns(batch.n_rows, dense, features, batch.sparse)

    def labelled(self, batch: Batch, table: Table, target: Target) -> Rows:
        assert table.target is not None
        found = {LABELS: _stored_labels(batch.columns[table.target], target)}
        return Rows(
            self.columns(batch), found | role_numbers(batch, table), batch.origin, self.unseen
        )

    def _encode(self, name: str, column: Column) -> NDArray[Any]:
        if not isinstance(column, Levels):
            return column
        positions = find_levels(column.values, self._levels[name])
        is_unseen = np.r_[positions[:-1] < 0, False]
        if is_unseen.any():
            self.unseen[name] += int(np.count_nonzero(is_unseen[column.codes]))
        return np.where(positions < 0, np.nan, positions).astype(np.float32)[column.codes]

    def report_unseen(self) -> None:
        for name, count in self.unseen.items():
            if count:
                logger.info(
                    "Column %r: %.3g%% of rows have a level that was unseen or rare in training, "
                    "and count as missing",
                    *(name, 100 * count / self._n_rows),
                )

    def rows(
        self, table: Table, request: Request, objective: Objective, stage: str
    ) -> Generator[Rows]:
        """Labels come as a store holds them. One that is not a class of the model is an error."""
        assert table.target is not None
        classes = objective.classes
        shown = ", ".join(map(repr, classes[:10])) + ", ..." * (len(classes) > 10)
        stored = np.arange(len(classes)) if objective.target.kind == "text" else np.array(classes)
        for batch in labelled_batches(table, request, stage, objective.loss):
            rows = self.labelled(batch, table, objective.target)
            labels = rows.numbers[LABELS]
            if classes and (is_new := ~np.isin(labels, stored)).any():
                # A class that was a float32 in training is only near its decimal spelling.
                labels[is_new] = labels[is_new].astype(np.float32)
                is_new = ~np.isin(labels, stored)
                _refuse_any(is_new, batch, table.target, f"a class seen in training ({shown})")
            yield rows
        self.report_unseen()

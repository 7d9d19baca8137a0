"""Each row's margins from the fold that held it out, kept in a temporary file."""

from __future__ import annotations

import functools
import os
import weakref
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ooboost.blocks import Block, Fold, Visit
from ooboost.boosting.job import Job
from ooboost.errors import DataError, ParameterError
from ooboost.model.inputs import open_rows
from ooboost.params import Params
from ooboost.readers import Kind, Request
from ooboost.readers.writers import WRITER_MEMORY, to_arrow
from ooboost.resources import MIB, Resources, require_disk, writing_to
from ooboost.store.encoding import numbers
from ooboost.store.origins import can_read_again
from ooboost.store.roles import Table, fit_request
from ooboost.store.store import close_all

_BYTES_AT_ONCE = 2 * MIB


def open_input(
    table: Table | None, store: Path | None, weight: str | None, params: Params
) -> Table:
    """The table that a job was given, or else the files of its store."""
    return table or open_rows(store, {}, params.without_reading(), {"weight": weight})


class OutOfFold:
    """A row that no fold held out has the fold 0, and margins of NaN."""

    def __init__(self, job: Job, folds: Sequence[Fold], visits: Iterable[Visit]) -> None:
        store, self._objective, self._params = job.store, job.objective, job.params
        self._record = np.dtype([("fold", "u1"), ("margins", "f8", (job.objective.n_outputs,))])
        self._n_rows, self._sources = store.n_rows, store.sources
        require_disk(job.resources.work_dir, store.n_rows * self._record.itemsize)
        self._file = job.resources.scratch_file()
        weakref.finalize(self, close_all, [self._file])
        with writing_to(job.resources.work_dir):
            self._file.truncate(store.n_rows * self._record.itemsize)
            for fold, visit in zip(folds, visits, strict=True):
                visit(functools.partial(self._keep, fold))

        self._input = functools.partial(
            open_input, job.table, store.path, store.schema.weight, job.params
        )
        # A store lacks the rows of weight 0, and only the input says where they were.
        self._has_gaps = store.is_weighted and can_read_again(store)
        if job.table is not None:
            self._has_gaps = bool(job.table.with_gaps)

    def _keep(self, fold: Fold, blocks: Iterable[Block]) -> None:
        for block in blocks:
            records = self._read(block.first_row, len(block.labels))
            rows = np.flatnonzero(block.folds == fold.held)
            records["fold"][rows] = fold.number + 1
            for stored, margins in zip(records["margins"].T, block.margins, strict=True):
                stored[rows] = margins.take(rows)
            self._file.seek(block.first_row * self._record.itemsize)
            self._file.write(records.data)
            self._file.flush()

    def _read(self, start: int, n_rows: int) -> NDArray[Any]:
        size = self._record.itemsize
        stored = os.pread(self._file.fileno(), n_rows * size, start * size)
        return np.frombuffer(bytearray(stored), self._record)

    def open_input(self, is_wanted: bool) -> Table | None:
        """The rows' source, if it is wanted or needed."""
        if not (is_wanted or self._has_gaps):
            return None
        for source in self._sources:
            if source.is_stale():
                raise DataError(f"{source.path} has changed since it was cross-validated.")
        return self._input()

    @property
    def files(self) -> list[str]:
        return [source.path for source in self._sources]

    def stream(
        self, table: Table | None, keep: Sequence[str], output: str
    ) -> Iterator[tuple[pa.RecordBatch, NDArray[Any]]]:
        """The columns to keep and then the fold, and the results."""
        if output not in ("response", "margin"):
            raise ParameterError(f"output must be response or margin, not {output!r}.")
        step, start = max(1, _BYTES_AT_ONCE // self._record.itemsize), 0
        for kept, is_stored in self._input_rows(table, keep):
            for first in range(0, len(is_stored), step):
                rows = np.flatnonzero(is_stored[first : first + step])
                records = np.zeros(len(is_stored[first : first + step]), self._record)
                if start + len(rows) <= self._n_rows:
                    records[rows] = self._read(start, len(rows))
                start += len(rows)
                scores = records["margins"].T.copy()
                scores = self._objective.response(scores, 1) if output == "response" else scores
                scores[:, records["fold"] == 0] = np.nan
                arrays = [*(kept[first : first + step].columns if kept else ())]
                arrays.append(to_arrow(records["fold"].astype(np.int8)))
                yield pa.RecordBatch.from_arrays(arrays, [*keep, "fold"]), scores
        if start != self._n_rows:
            raise DataError(
                "The input no longer gives the rows that were cross-validated, and it is needed "
                "again for keep, or to place any rows of weight 0."
            )

    def _input_rows(
        self, table: Table | None, keep: Sequence[str]
    ) -> Iterator[tuple[pa.RecordBatch | None, NDArray[np.bool_]]]:
        if table is None:
            yield None, np.broadcast_to(True, self._n_rows)
            return
        weights = [table.weight] if table.weight else []
        request = Request(dict.fromkeys(weights, Kind.NUMBER), keep, dense=weights)
        needs = WRITER_MEMORY + 8 * _BYTES_AT_ONCE
        for batch in table.source.read(
            fit_request(table.source, request, needs, Resources(self._params))
        ):
            is_stored = numbers(batch.columns[weights[0]]) != 0 if weights else True
            yield batch.kept, np.broadcast_to(is_stored, batch.n_rows)

"""A trained model, as users hold it."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Generator, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ooboost.blocks import Block, visiting
from ooboost.checks import whole
from ooboost.errors import ParameterError
from ooboost.files import PathLike, check_output, replacing
from ooboost.groups import check_groups
from ooboost.metrics.catalog import choose_metrics, metric_memory, uses_groups
from ooboost.metrics.measuring import measure
from ooboost.model.ensemble import Ensemble, History, read_ensemble, write_ensemble
from ooboost.model.inputs import open_for
from ooboost.model.scorer import Scorer
from ooboost.model.shortcuts import Shortcuts
from ooboost.params import COLUMNS, ROLES, SCORE_GROUPS, WATCHING, Params, settle
from ooboost.progress import Progress, showing_progress
from ooboost.readers import Kind
from ooboost.readers.arrays import text_array
from ooboost.readers.writers import WRITER_MEMORY, open_writer, output_format, to_arrow
from ooboost.resources import Resources, usable_cpus
from ooboost.schema import Label
from ooboost.store.columns import NO_ROWS
from ooboost.store.encoding import Encoder, request_rows, role_numbers
from ooboost.store.roles import Table, fit_request, reading_memory
from ooboost.store.spool import Spool
from ooboost.store.store import LABELS

_SHIFTS = ("offset", "exposure")
_FEW_ROWS = 256


class Model:
    """Scores raw files and tables by column name.

    `predict`, `predict_to` and `evaluate` also take the Reading and Resources parameters, and
    `n_rounds`, to use only the first rounds. `offset` and `exposure`, as names or arrays, default
    to training's.
    """

    def __init__(self, ensemble: Ensemble) -> None:
        self.ensemble = ensemble

    @property
    def feature_names(self) -> list[str]:
        return [feature.name for feature in self.ensemble.schema.features]

    @property
    def objective(self) -> str:
        return self.ensemble.objective.loss.name

    @property
    def classes(self) -> list[Label]:
        """In sorted order. A regression has none."""
        return list(self.ensemble.objective.classes)

    @property
    def n_rounds(self) -> int:
        """The rounds that the model holds. After early stopping, the last is the best."""
        return self.ensemble.forest.n_rounds

    @property
    def history(self) -> History:
        """By data set and metric, the value after each round, those past the best included.

        It is None for an earlier round that was not measured in that way.
        """
        return self.ensemble.history

    @property
    def params(self) -> Mapping[str, Any]:
        return self.ensemble.params

    @property
    def stopped_by(self) -> str:
        """What ended training: "n_estimators", "early_stopping", "callback" or "memory"."""
        return self.ensemble.stopped_by

    def save(self, path: PathLike) -> None:
        write_ensemble(self.ensemble, path)

    def truncate(self, n_rounds: int) -> Model:
        """A new model of the first rounds."""
        try:
            return Model(self.ensemble.first_rounds(whole(1, self.n_rounds).settle(n_rounds)))
        except (ValueError, TypeError, OverflowError):
            raise ParameterError(
                f"n_rounds must be from 1 to the model's {self.n_rounds}, not {n_rounds!r}."
            ) from None

    def predict(self, data: Any, output: str = "response", **options: Any) -> NDArray[Any]:
        """One result a row, or one row of results where there is one a class or a tree."""
        if (n_rounds := options.pop("n_rounds", None)) is not None:
            return self.truncate(n_rounds).predict(data, output, **options)
        n_columns = len(self._scorer.column_names(output))
        if options.keys() <= {"n_threads"} and (matrix := self._shortcuts.matrix_in(data)):
            # Finding the CPUs would take longer than scoring a few rows.
            asked = settle(options, SCORE_GROUPS, "predict").n_threads if options else None
            n_threads = asked or (usable_cpus() if len(matrix) > _FEW_ROWS else 1)
            slices = self._scorer.slices(matrix, {}, output, n_threads)
            return self._gather(slices, len(matrix), n_columns, output)
        params, roles = _settle(options, _SHIFTS, "predict")
        resources = Resources(params)
        table = self._open(data, output, params, roles)
        stream = self._stream(table, output, (), 0, resources)
        with showing_progress(params.verbose), contextlib.closing(stream):
            return self._gather(stream, table.source.n_rows or 0, n_columns, output)

    def _gather(
        self, stream: Iterator[tuple[Any, NDArray[Any]]], room: int, n_columns: int, output: str
    ) -> NDArray[Any]:
        dtype: Any = np.int32 if output == "leaf" else float
        if output == "label":
            labels = np.array(self.classes, object if self._has_text_labels else None)
            dtype = labels.dtype
        results, n_rows = np.empty((room, n_columns), dtype), 0
        for _, scores in stream:
            start, n_rows = n_rows, n_rows + scores.shape[1]
            if n_rows > len(results):
                # In place, since a copy would hold the results twice.
                results.resize((n_rows, n_columns), refcheck=False)
            results[start:n_rows] = (labels[scores] if output == "label" else scores).T
        return results[:n_rows, 0] if n_columns == 1 and output != "leaf" else results[:n_rows]

    def predict_to(
        self,
        data: Any,
        path: PathLike,
        keep: str | Sequence[str] = (),
        output: str = "response",
        **options: Any,
    ) -> int:
        """Streams the `keep` columns and the results to Parquet or CSV. Returns the row count."""
        if (n_rounds := options.pop("n_rounds", None)) is not None:
            return self.truncate(n_rounds).predict_to(data, path, keep, output, **options)
        params, roles = _settle(options, _SHIFTS, "predict_to")
        resources = Resources(params)
        names, format = self._scorer.column_names(output), output_format(path)
        table = self._open(data, output, params, roles)
        source = table.source
        target = check_output(path, source.files)
        keep = list(dict.fromkeys(map(source.resolve, [keep] if isinstance(keep, str) else keep)))
        for name in set(keep) & set(names):
            raise ParameterError(f"Column {name!r} cannot be kept, as the results have its name.")
        n_rows = 0
        with (
            showing_progress(params.verbose),
            replacing(target) as draft,
            open_writer(draft, format, str(path)) as writer,
        ):
            for kept, scores in self._stream(table, output, keep, WRITER_MEMORY, resources):
                arrays = [*(kept.columns if kept else ()), *self._as_arrow(scores, output)]
                writer.write(pa.RecordBatch.from_arrays(arrays, names=[*keep, *names]))
                n_rows += scores.shape[1]
            if n_rows == 0:
                scores = self._scorer.score(NO_ROWS, {}, output, 1)
                arrays = [text_array([])] * len(keep) + self._as_arrow(scores, output)
                writer.write(pa.RecordBatch.from_arrays(arrays, names=[*keep, *names]))
        return n_rows

    def evaluate(self, data: Any, metrics: Any = None, **options: Any) -> dict[str, float]:
        """By name. `target` and other roles, as names or arrays, default to training's."""
        if (n_rounds := options.pop("n_rounds", None)) is not None:
            return self.truncate(n_rounds).evaluate(data, metrics, **options)
        params, roles = _settle(options, ROLES, "evaluate")
        resources = Resources(params)
        n_threads = resources.n_threads
        schema, objective = self.ensemble.schema, self.ensemble.objective
        asked = (
            settle({"metrics": metrics}, [WATCHING], "evaluate").metrics or self.params["metrics"]
        )
        table = open_for(data, schema, params, roles)
        chosen = choose_metrics(objective, asked, "group" in table.roles, self.params["booster"])
        if not chosen:
            raise ParameterError("The model has its own objective, so name the metrics to measure.")
        encoder = Encoder(self._scorer.features)
        needs = self._scorer.memory_needed("margin", n_threads) + metric_memory(
            chosen, False, n_threads
        )
        request = request_rows(table, encoder.kinds, Kind(schema.target.kind))
        request = fit_request(table.source, request, needs, resources)
        allowance = (resources.spare_memory() - needs - reading_memory(table.source, request)) // 2

        with showing_progress(params.verbose), Spool[Block](allowance, resources) as spool:
            first_row = 0
            for rows in encoder.rows(table, request, objective, "Scoring"):
                for part, margins in self._scorer.slices(
                    rows.columns, rows.numbers, "margin", n_threads
                ):
                    own: dict[str, Any] = {"weights": None} | {
                        name: each[part] for name, each in rows.numbers.items()
                    }
                    own[LABELS] = objective.encode(own[LABELS])
                    block = Block(margins, **own, first_row=first_row)
                    spool.add(block, margins.nbytes + (1 + len(own)) * block.labels.nbytes)
                    first_row += len(block.labels)
            if uses_groups(chosen):
                check_groups(visiting(spool), table.source.name)
            return measure(chosen, objective, visiting(spool), n_threads)

    def _open(self, data: Any, output: str, params: Params, roles: dict[str, Any]) -> Table:
        wanted = {"leaf": (), "rate": _SHIFTS[:1]}.get(output, _SHIFTS)
        return open_for(data, self.ensemble.schema, params, roles, wanted)

    @functools.cached_property
    def _scorer(self) -> Scorer:
        return Scorer(self.ensemble)

    @functools.cached_property
    def _shortcuts(self) -> Shortcuts:
        return Shortcuts(self.ensemble.schema, self._scorer.features)

    @property
    def _has_text_labels(self) -> bool:
        return self.ensemble.schema.target.kind == Kind.TEXT.value

    def _stream(
        self, table: Table, output: str, keep: Sequence[str], needs: int, resources: Resources
    ) -> Generator[tuple[pa.RecordBatch | None, NDArray[Any]]]:
        encoder = Encoder(self._scorer.features)
        needs += self._scorer.memory_needed(output, resources.n_threads)
        request = dataclasses.replace(request_rows(table, encoder.kinds, Kind.NUMBER), keep=keep)
        source = table.source
        request = fit_request(source, request, needs, resources)
        with Progress("Scoring", "rows", source.n_rows) as progress:
            for batch in source.read(request):
                columns, numbers = encoder.columns(batch), role_numbers(batch, table)
                for rows, scores in self._scorer.slices(
                    columns, numbers, output, resources.n_threads
                ):
                    yield batch.kept and batch.kept[rows], scores
                progress.advance(batch.n_rows, batch.progress)
        encoder.report_unseen()

    def _as_arrow(self, scores: NDArray[Any], output: str) -> list[pa.Array]:
        if output != "label":
            return [to_arrow(column) for column in scores]
        if self._has_text_labels:
            labels = text_array([str(each) for each in self.classes])
        elif isinstance(self.classes[0], bool):
            labels = to_arrow(np.array(self.classes, np.int8)).cast(pa.bool_())
        else:
            labels = to_arrow(np.array(self.classes))
        return [labels.take(to_arrow(scores[0]))]

    def __reduce__(self) -> tuple[type[Model], tuple[Ensemble]]:
        return Model, (self.ensemble,)

    def __repr__(self) -> str:
        return (
            f"<Model {self.objective}: {self.n_rounds} rounds, {len(self.feature_names)} features>"
        )


def _settle(
    options: dict[str, Any], roles: Sequence[str], job: str
) -> tuple[Params, dict[str, Any]]:
    given = settle({role: options.pop(role, None) for role in roles}, [COLUMNS], job)
    return settle(options, SCORE_GROUPS, job), given.roles


def load(path: PathLike) -> Model:
    """Opens a model that `Model.save` or `ooboost train` wrote."""
    return Model(read_ensemble(Path(path).expanduser()))

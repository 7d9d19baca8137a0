"""A trained model, as users hold it."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Generator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa
from numpy.typing import NDArray

from ooboost.blocks import Block, visiting
from ooboost.checks import whole
from ooboost.errors import ParameterError
from ooboost.files import PathLike, check_output
from ooboost.groups import check_groups
from ooboost.metrics.catalog import metric_memory, uses_groups
from ooboost.metrics.measuring import measure
from ooboost.model.dependence import Dependence, partial_dependence
from ooboost.model.descriptions import tree_table, tree_text
from ooboost.model.ensemble import Ensemble, History, read_ensemble, write_ensemble
from ooboost.model.exchange.encoding import encode_rows
from ooboost.model.exchange.exporting import export
from ooboost.model.expressions import score_expression
from ooboost.model.importance import feature_importance
from ooboost.model.inputs import SHIFTS, open_for, settle_scoring, shifts_for
from ooboost.model.results import Results
from ooboost.model.scorer import Scorer
from ooboost.model.shortcuts import Shortcuts
from ooboost.params import (
    CLUSTER,
    MEASURED_ROLES,
    SCORE_GROUPS,
    WATCHING,
    Params,
    asks_for_cluster,
    settle,
)
from ooboost.progress import Progress, showing_progress
from ooboost.readers import Kind, Request
from ooboost.readers.writers import WRITER_MEMORY, output_format
from ooboost.resources import Resources, usable_cpus
from ooboost.schema import Label
from ooboost.store.encoding import Encoder, request_rows, role_numbers
from ooboost.store.roles import Table, fit_request, reading_memory
from ooboost.store.spool import Spool
from ooboost.store.store import LABELS

if TYPE_CHECKING:
    import polars as pl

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
    def levels(self) -> dict[str, list[str]]:
        """Those of each categorical feature, as text."""
        features = self.ensemble.schema.features
        return {each.name: list(each.levels) for each in features if each.levels is not None}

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

    def export(self, path: PathLike, format: str | None = None, *, encoded: bool = False) -> None:
        """Writes the model for "xgboost" or "onnx". Unset, the format follows the path's ending.

        With `encoded`, XGBoost's file has no names, and is for what `encode` gives.
        """
        export(self.ensemble, path, format, encoded)

    def encode(self, data: Any, **options: Any) -> NDArray[Any]:
        """The rows as a float32 matrix, with levels as codes, which an export to XGBoost takes."""
        params = settle(options, SCORE_GROUPS, "encode")
        table = open_for(data, self.ensemble.schema, params, {}, ())
        return encode_rows(table, self.ensemble.schema, Resources(params))

    def truncate(self, n_rounds: int) -> Model:
        """A new model of the first rounds."""
        try:
            return Model(self.ensemble.first_rounds(whole(1, self.n_rounds).settle(n_rounds)))
        except (ValueError, TypeError, OverflowError):
            raise ParameterError(
                f"n_rounds must be from 1 to the model's {self.n_rounds}, not {n_rounds!r}."
            ) from None

    def predict(self, data: Any, output: str = "response", **options: Any) -> NDArray[Any]:
        """One result a row, or a row of them where there is one a class, a tree or a feature."""
        if (n_rounds := options.pop("n_rounds", None)) is not None:
            return self.truncate(n_rounds).predict(data, output, **options)
        results = Results(self.ensemble, output)
        if options.keys() <= {"n_threads"} and (matrix := self._shortcuts.matrix_in(data)):
            # Finding the CPUs would take longer than scoring a few rows.
            asked = settle(options, SCORE_GROUPS, "predict").n_threads if options else None
            n_threads = asked or (usable_cpus() if len(matrix) > _FEW_ROWS else 1)
            slices = self.scorer.slices(matrix, {}, output, n_threads)
            return results.gather(slices, len(matrix))
        params, roles = settle_scoring(options, SHIFTS, "predict")
        resources = Resources(params)
        table = self._open(data, output, params, roles)
        stream = self._stream(table, output, (), 0, resources)
        with showing_progress(params.verbose), contextlib.closing(stream):
            return results.gather(stream, table.source.n_rows or 0)

    def predict_to(
        self,
        data: Any,
        path: PathLike,
        keep: str | Sequence[str] = (),
        output: str = "response",
        **options: Any,
    ) -> int:
        """Streams the `keep` columns and the results to Parquet or CSV. Returns the row count.

        With `client` or `workers`, the path is a new folder, which gets a file for each input.
        """
        if (n_rounds := options.pop("n_rounds", None)) is not None:
            return self.truncate(n_rounds).predict_to(data, path, keep, output, **options)
        params, roles = settle_scoring(options, SHIFTS, "predict_to", (*SCORE_GROUPS, CLUSTER))
        resources = Resources(params)
        results = Results(self.ensemble, output)
        if not (is_spread := asks_for_cluster(options)):
            output_format(path)
        table = self._open(data, output, params, roles)
        keep = results.check_kept(keep, table.source)
        with showing_progress(params.verbose):
            if is_spread:
                from ooboost.model.file_scores import score_files

                write = functools.partial(self._write, output)
                return score_files(write, keep, table, path, params, resources)
            target = check_output(path, table.source.files)
            return self._write(output, keep, table, target, str(path), resources)

    def _write(
        self,
        output: str,
        keep: list[str],
        table: Table,
        target: Path,
        name: str,
        resources: Resources,
    ) -> int:
        stream = self._stream(table, output, keep, WRITER_MEMORY, resources)
        kept = table.source.kept_schema(Request({}, keep))
        with contextlib.closing(stream):
            return Results(self.ensemble, output).write(stream, target, name, kept)

    def expression(self, output: str = "response", **options: Any) -> pl.Expr:
        """A Polars expression that scores each row. Several results a row make a struct."""
        if (n_rounds := options.pop("n_rounds", None)) is not None:
            return self.truncate(n_rounds).expression(output, **options)
        score = functools.partial(self.predict, output=output, **options)
        return score_expression(self.ensemble, output, options, score)

    def evaluate(self, data: Any, metrics: Any = None, **options: Any) -> dict[str, float]:
        """By name. `target` and other roles, as names or arrays, default to training's."""
        if (n_rounds := options.pop("n_rounds", None)) is not None:
            return self.truncate(n_rounds).evaluate(data, metrics, **options)
        params, roles = settle_scoring(options, MEASURED_ROLES, "evaluate")
        resources = Resources(params)
        n_threads = resources.n_threads
        schema, objective = self.ensemble.schema, self.ensemble.objective
        asked = settle({"metrics": metrics}, [WATCHING], "evaluate").metrics
        table = open_for(data, schema, params, roles)
        chosen = self.ensemble.metrics(asked, "group" in table.roles)
        if not chosen:
            raise ParameterError("The model has its own objective, so name the metrics to measure.")
        encoder = Encoder(self.scorer.features)
        needs = self.scorer.memory_needed("margin", n_threads) + metric_memory(
            chosen, False, n_threads
        )
        request = request_rows(table, encoder.kinds, Kind(schema.target.kind))
        request = fit_request(table.source, request, needs, resources)
        allowance = (resources.spare_memory() - needs - reading_memory(table.source, request)) // 2

        with showing_progress(params.verbose), Spool[Block](allowance, resources) as spool:
            first_row = 0
            for rows in encoder.rows(table, request, objective, "Scoring"):
                for part, margins in self.scorer.slices(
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

    def feature_importance(
        self, kind: str = "gain", data: Any = None, **options: Any
    ) -> dict[str, float]:
        """By feature, from the most important down.

        "gain", "cover" and "splits" are totals over the splits. "permutation" is how much `metric`
        worsens on `data` when the feature is shuffled, and "contributions" their mean size.
        """
        return feature_importance(self.scorer, kind, data, options)

    def partial_dependence(
        self, data: Any, feature: str, output: str = "response", n_points: int = 25, **options: Any
    ) -> Dependence:
        """The mean result over rows of `data`, as the feature is set to each of some values."""
        return partial_dependence(self.scorer, data, feature, output, n_points, options)

    def tree_text(self, tree: int = 0) -> str:
        """One tree, with a line for each node. Trees are counted from 0."""
        return tree_text(self.ensemble, tree)

    def tree_table(self) -> pa.Table:
        """Every tree, with a row for each node."""
        return tree_table(self.ensemble)

    def _open(self, data: Any, output: str, params: Params, roles: dict[str, Any]) -> Table:
        return open_for(data, self.ensemble.schema, params, roles, shifts_for(output))

    @functools.cached_property
    def scorer(self) -> Scorer:
        return Scorer(self.ensemble)

    @functools.cached_property
    def _shortcuts(self) -> Shortcuts:
        return Shortcuts(self.ensemble.schema, self.scorer.features)

    def _stream(
        self, table: Table, output: str, keep: Sequence[str], needs: int, resources: Resources
    ) -> Generator[tuple[pa.RecordBatch | None, NDArray[Any]]]:
        encoder = Encoder(self.scorer.features)
        needs += self.scorer.memory_needed(output, resources.n_threads)
        request = dataclasses.replace(request_rows(table, encoder.kinds, Kind.NUMBER), keep=keep)
        source = table.source
        request = fit_request(source, request, needs, resources)
        with Progress("Scoring", "rows", source.n_rows) as progress:
            for batch in source.read(request):
                columns, numbers = encoder.columns(batch), role_numbers(batch, table)
                for rows, scores in self.scorer.slices(
                    columns, numbers, output, resources.n_threads
                ):
                    yield batch.kept and batch.kept[rows], scores
                progress.advance(batch.n_rows, batch.progress)
        encoder.report_unseen()

    def __reduce__(self) -> tuple[type[Model], tuple[Ensemble]]:
        return Model, (self.ensemble,)

    def __repr__(self) -> str:
        return (
            f"<Model {self.objective}: {self.n_rounds} rounds, {len(self.feature_names)} features>"
        )


def load(path: PathLike) -> Model:
    """Opens a model that `Model.save` or `ooboost train` wrote."""
    return Model(read_ensemble(Path(path).expanduser()))

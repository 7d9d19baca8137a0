"""A random sample of rows, held in memory to be scored again and again."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ooboost._ext.survey import hash_rows
from ooboost.blocks import EXPOSURES, GROUPS, Block, Floats, visiting
from ooboost.checks import Metric, whole
from ooboost.draws import Purpose, draw_key
from ooboost.errors import NoRowsError, ParameterError
from ooboost.groups import check_groups
from ooboost.metrics.catalog import metric_memory, uses_groups
from ooboost.metrics.measuring import measure
from ooboost.model.inputs import open_for, settle_scoring
from ooboost.model.scorer import Scorer
from ooboost.params import MEASURED_ROLES, WATCHING, settle
from ooboost.progress import Progress, showing_progress
from ooboost.readers import Kind
from ooboost.resources import Resources
from ooboost.store.columns import Columns
from ooboost.store.encoding import Encoder, request_rows, role_numbers
from ooboost.store.roles import Table, fit_request
from ooboost.store.store import LABELS, WEIGHTS

# Unasked, a sample of a wide table has fewer rows.
_MOST_CELLS, _LEAST_ROWS = 1 << 20, 200
_COPIES = 4

_Piece = tuple[Columns, dict[str, Floats]]


@dataclass(frozen=True)
class Examples:
    """In the order of their source."""

    scorer: Scorer
    # Ascending. They include the scorer's.
    features: NDArray[np.intp]
    # [feature, row]
    values: Floats
    # Those of the roles. Labels are the loss's.
    numbers: Mapping[str, Floats]
    # The rows with the lowest are a random sample too.
    draws: NDArray[np.uint64]
    n_source_rows: int
    metrics: Sequence[Metric]
    n_threads: int

    def __len__(self) -> int:
        return len(self.draws)

    def column(self, feature: int) -> Floats:
        return self.values[np.searchsorted(self.features, feature)]

    def fewer(self, n_rows: int) -> Examples:
        """A ranking's groups stay whole, so there may be some more."""
        if len(self) <= n_rows:
            return self
        rows = np.flatnonzero(self.draws <= np.partition(self.draws, n_rows - 1)[n_rows - 1])
        numbers = {part: each[rows] for part, each in self.numbers.items()}
        values = self.values.take(rows, axis=1)
        return dataclasses.replace(self, values=values, numbers=numbers, draws=self.draws[rows])

    def slices(self, output: str, changed: Mapping[int, Floats]) -> Iterator[tuple[slice, Floats]]:
        """As `Scorer.slices`, with other values for some features."""
        used = self.scorer.used
        rows = np.searchsorted(self.features, used).tolist()
        dense = [changed.get(int(at), self.values[row]) for at, row in zip(used, rows, strict=True)]
        columns = Columns(len(self), dense, np.arange(len(used), dtype=np.int32))
        shifts = {
            part: each
            for part, each in self.numbers.items()
            if output != "rate" or part != EXPOSURES
        }
        return self.scorer.slices(columns, shifts, output, self.n_threads)

    def score(self, output: str, changed: Mapping[int, Floats] | None = None) -> Floats:
        return np.hstack([scores for _, scores in self.slices(output, changed or {})])

    def mean(self, values: Floats) -> Floats:
        """Along the rows, by their weights."""
        return np.average(values, axis=-1, weights=self.numbers.get(WEIGHTS))

    def measure(self, metrics: Sequence[Metric], margins: Floats) -> dict[str, float]:
        own: dict[str, Any] = {WEIGHTS: None, **self.numbers}
        visit = visiting([Block(margins, **own)])
        if uses_groups(metrics):
            check_groups(visit, "the rows")
        return measure(metrics, self.scorer.ensemble.objective, visit, self.n_threads)


def draw_examples(
    scorer: Scorer,
    data: Any,
    options: dict[str, Any],
    job: str,
    usual_rows: int,
    labels: bool | None = False,
    also: Sequence[int] = (),
    beside: int = 0,
) -> Examples:
    """With `labels` None, it takes them if the data has them. `also` are further features.

    `beside` is the memory that the job needs for something else.
    """
    ensemble, features = scorer.ensemble, np.union1d(scorer.used, also).astype(np.intp)
    schema, objective = ensemble.schema, ensemble.objective
    if data is None:
        raise ParameterError(f"{job} needs data.")
    n_rows = _count_rows(options.pop("n_rows", None), usual_rows, len(features))
    asked = None if labels is False else options.pop("metric", None)
    asked = settle({"metrics": asked}, [WATCHING], job).metrics
    wanted = MEASURED_ROLES[1:-1] if labels is False else MEASURED_ROLES
    params, roles = settle_scoring(options, wanted, job)
    resources = Resources(params)
    with showing_progress(params.verbose):
        table = open_for(data, schema, params, roles, wanted, ["target"] * (labels is None))
        metrics = ensemble.metrics(asked, "group" in table.roles) if table.target else ()
        needs = _COPIES * 8 * n_rows * (len(features) + len(table.roles) + objective.n_outputs)
        needs += scorer.memory_needed("contributions", resources.n_threads)
        needs += beside + metric_memory(metrics, False, resources.n_threads)
        pieces = _read(table, scorer, features, needs, resources)
        none: tuple[Any, Any, Any] = np.zeros((len(features), 0)), {}, np.zeros(0, np.uint64)
        examples = _keep_lowest(
            pieces, Examples(scorer, features, *none, 0, metrics, resources.n_threads), n_rows
        )
    if not len(examples):
        raise NoRowsError(f"{table.source.name} gave no rows.")
    return examples


def _count_rows(asked: Any, usual: int, n_features: int) -> int:
    if asked is None:
        return min(usual, max(_LEAST_ROWS, _MOST_CELLS // n_features))
    try:
        return int(whole(1).settle(asked))
    except (ValueError, TypeError, OverflowError):
        raise ParameterError(f"n_rows must be {whole(1).expects}, not {asked!r}.") from None


def _read(
    table: Table, scorer: Scorer, features: NDArray[np.intp], needs: int, resources: Resources
) -> Iterator[_Piece]:
    schema, objective = scorer.ensemble.schema, scorer.ensemble.objective
    encoder = Encoder([schema.features[index] for index in features])
    request = request_rows(table, encoder.kinds, Kind(schema.target.kind))
    request = fit_request(table.source, request, needs, resources)
    if table.target:
        for rows in encoder.rows(table, request, objective, "Sampling"):
            yield rows.columns, rows.numbers | {LABELS: objective.encode(rows.numbers[LABELS])}
        return
    with Progress("Sampling", "rows", table.source.n_rows) as progress:
        for batch in table.source.read(request):
            yield encoder.columns(batch), role_numbers(batch, table)
            progress.advance(batch.n_rows, batch.progress)


def _keep_lowest(pieces: Iterable[_Piece], kept: Examples, n_rows: int) -> Examples:
    key = draw_key(0, Purpose.EXPLAINING, 0)
    for columns, numbers in pieces:
        if uses_groups(kept.metrics):
            draws = numbers[GROUPS].view(np.uint64)
        else:
            draws = hash_rows(key, kept.n_source_rows, len(columns))
        candidates = np.flatnonzero(numbers.get(WEIGHTS, np.ones(len(draws))))
        pooled = np.r_[kept.draws, draws[candidates]]
        bar = np.partition(pooled, n_rows - 1)[n_rows - 1] if len(pooled) > n_rows else 2**64 - 1
        rows = candidates[draws[candidates] <= bar]
        kept = dataclasses.replace(
            kept,
            values=np.hstack([kept.values, columns.matrix(rows, len(kept.features))]),
            numbers={p: np.r_[kept.numbers.get(p, ()), each[rows]] for p, each in numbers.items()},
            draws=np.r_[kept.draws, draws[rows]],
            n_source_rows=kept.n_source_rows + len(columns),
        ).fewer(n_rows)
    return kept

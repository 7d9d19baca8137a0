"""Scoring as a step in a Polars query."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

from ooboost.errors import ParameterError
from ooboost.model.ensemble import Ensemble
from ooboost.model.inputs import SHIFTS, settle_scoring, shifts_for
from ooboost.model.results import Results
from ooboost.params import READING
from ooboost.readers.polars_runtime import load_polars


def score_expression(
    ensemble: Ensemble, output: str, options: dict[str, Any], score: Callable[[Any], NDArray[Any]]
) -> Any:
    """Each row's result depends on that row alone, so Polars may stream, filter and slice first."""
    polars, results, schema = load_polars(), Results(ensemble, output), ensemble.schema
    params, given = settle_scoring(dict(options), SHIFTS, "expression")
    for name in options.keys() & params.of_groups(READING):
        raise ParameterError(
            f"expression has no parameter {name!r}, since the query does the reading."
        )
    columns = [feature.name for feature in schema.features]
    for role in shifts_for(output):
        own: Any = schema.roles[role] if given[role] is None else given[role]
        if own is not None and (not isinstance(own, str) or own == f"({role})"):
            raise ParameterError(f"In a query, {role} must name a column.")
        columns += [] if own is None else [str(own)]
    own_type = polars.Int32 if output == "leaf" else polars.Float64
    if output == "label":
        own_type = polars.Series(ensemble.objective.classes).dtype
    fields = dict.fromkeys(results.names, own_type)
    is_single = len(fields) == 1 and output != "leaf"
    result_type = own_type if is_single else polars.Struct(fields)

    def score_batch(rows: Any) -> Any:
        if rows.is_empty():
            return polars.Series(dtype=result_type)
        found = score(rows.struct.unnest())
        if is_single:
            return polars.Series(found.tolist() if found.dtype == object else found, dtype=own_type)
        return polars.DataFrame(found.reshape(len(rows), -1), fields, orient="row").to_struct()

    rows = polars.struct(columns)
    return rows.map_batches(score_batch, result_type, is_elementwise=True).alias("prediction")

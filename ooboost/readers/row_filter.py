"""The `where` option: a SQL condition that picks rows from each chunk."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ooboost.errors import ParameterError
from ooboost.readers import parsing
from ooboost.readers.arrays import null_where, true_mask, valid_mask
from ooboost.readers.convert import convert, parse_text, plain_values
from ooboost.readers.part import Field, kind_of
from ooboost.readers.polars_runtime import load_polars, polars_errors
from ooboost.readers.sentinels import Sentinels
from ooboost.readers.source import Kind


class RowFilter:
    """A parsed condition, and the names of the columns that it uses."""

    def __init__(self, condition: str, n_threads: int) -> None:
        self._condition = condition
        self._polars = load_polars(n_threads)
        try:
            expression = self._polars.sql_expr(condition)
        except polars_errors() as error:
            raise self._refusal(error) from None
        self.columns: list[str] = list(dict.fromkeys(expression.meta.root_names()))

    def select(self, operands: Mapping[str, pa.Array], n_rows: int) -> NDArray[np.bool_]:
        """Which rows meet the condition. As in SQL, a null does not."""
        polars = self._polars
        try:
            columns = {name: polars.Series(array) for name, array in operands.items()}
            # A condition that uses no column still needs a row to be judged on.
            frame = polars.DataFrame(columns or {"row": [0]})
            # Only a query knows the columns' types, and so can compare a date with '2024-01-31'.
            verdict = frame.sql(f"SELECT ({self._condition}\n) FROM self").to_series()
        except polars_errors() as error:
            raise self._refusal(error) from None
        if verdict.dtype not in (polars.Boolean, polars.Null):
            raise self._refusal(f"it gives {verdict.dtype} values, not true or false")
        return np.broadcast_to(true_mask(verdict.to_arrow()), n_rows)

    def _refusal(self, cause: object) -> ParameterError:
        reason = str(cause).splitlines()[0].rstrip(".")
        return ParameterError(
            f"`where` cannot apply {self._condition!r}: {reason}. Write a SQL condition, with "
            "text in single quotes and column names that hold spaces in double quotes."
        )


def operand(array: pa.Array, kind: Kind, field: Field, sentinels: Sentinels) -> pa.Array:
    """A column as a condition sees it: typed, and null wherever a batch would show it missing."""
    array = plain_values(array)
    if kind_of(array.type) is Kind.TEXT:
        if kind is Kind.TEXT:
            return parsing.without_missing(array, ("", *sentinels.texts))
        text, array = array, parse_text(array, kind, field, sentinels)
        if kind is Kind.BOOLEAN:
            return array.cast(pa.bool_())
        if kind is Kind.NUMBER and parsing.matches(text, r"^-?\d{16}").any():
            # Long ids are exact only as integers.
            with contextlib.suppress(pa.ArrowInvalid):
                array = null_where(text, ~valid_mask(array)).cast(pa.int64())
    if pa.types.is_timestamp(array.type):
        return array.cast(pa.timestamp(array.type.unit))
    if kind_of(array.type) is Kind.NUMBER:
        numbers: Any = convert(array, Kind.NUMBER, field, sentinels)
        return null_where(array, np.isnan(numbers))
    return array

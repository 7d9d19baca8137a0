"""What `inspect` returns, and how it prints."""

from __future__ import annotations

import dataclasses
import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ooboost.display import printable, spell_value, table_lines
from ooboost.resources import MIB, format_size

# The customary readings of the population stability index.
_VERDICTS = ((0.25, "large"), (0.1, "some"), (0.0, ""))


class _Report:
    def to_json(self) -> str:
        def sound(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
            # JSON has no infinities.
            return {k: str(v) if v in (math.inf, -math.inf) else v for k, v in pairs}

        return json.dumps(dataclasses.asdict(self, dict_factory=sound))  # type: ignore[call-overload]


@dataclass(frozen=True)
class ColumnSummary:
    name: str
    # "feature", "target", "weight" or "unused".
    role: str
    kind: str
    missing_share: float | None = None
    # The bins of its values, or its levels.
    n_bins: int | None = None
    lowest: float | None = None
    highest: float | None = None
    note: str = ""

    def cells(self) -> list[str]:
        extremes = [spell_value(each, self.kind) for each in (self.lowest, self.highest)]
        counted = "" if self.n_bins is None else f"{self.n_bins:,}"
        return [self.role, self.kind, _percent(self.missing_share), counted, *extremes, self.note]


@dataclass(frozen=True)
class Needs:
    """What training takes, in bytes."""

    store: int
    # In `work_dir`, at the least memory.
    row_state: int
    least_memory: int
    # With this much, nothing is read from disk twice.
    ample_memory: int

    def __str__(self) -> str:
        least, ample = (math.ceil(each / MIB) for each in (self.least_memory, self.ample_memory))
        return (
            f"Disk: {format_size(self.store)} for the store, and up to "
            f"{format_size(self.row_state)} in work_dir.\n"
            f"Memory: at least {least}MB. With {ample}MB, all rows stay in memory."
        )


@dataclass(frozen=True, repr=False)
class Summary(_Report):
    subject: str
    n_rows: int
    # How a file is read, or what a model is.
    facts: dict[str, str]
    columns: list[ColumnSummary]
    needs: Needs | None

    def __repr__(self) -> str:
        headings = ["Role", "Read as", "Missing", "Bins", "Lowest", "Highest", "Note"]
        lines = [f"{printable(self.subject)}: {self.n_rows:,} rows"]
        lines += [f"{key}: {printable(fact)}" for key, fact in self.facts.items()]
        lines += ["", *_table(headings, "<<>>>><", self.columns)]
        return "\n".join(lines + (["", str(self.needs)] if self.needs else []))


@dataclass(frozen=True)
class ColumnDrift:
    name: str
    # The population stability index, or None where the data lacks the column.
    psi: float | None
    reference_missing_share: float
    missing_share: float | None = None
    # Of rows with a level that the reference lacks. They count as missing too.
    unseen_share: float | None = None

    def cells(self) -> list[str]:
        if self.psi is None:
            return ["", "absent", _percent(self.reference_missing_share), "", ""]
        verdict = next(word for least, word in _VERDICTS if self.psi >= least)
        shares = (self.reference_missing_share, self.missing_share, self.unseen_share)
        return [f"{self.psi:.3f}", verdict, *map(_percent, shares)]


@dataclass(frozen=True, repr=False)
class Drift(_Report):
    reference: str
    reference_rows: int
    subject: str
    n_rows: int
    # Absent columns, and then the others from the most drifted down.
    columns: list[ColumnDrift]

    def __repr__(self) -> str:
        title = (
            f"{self.subject} ({self.n_rows:,} rows) against "
            f"{self.reference} ({self.reference_rows:,} rows)"
        )
        headings = ["PSI", "Drift", "Missing there", "Missing here", "Unseen levels"]
        return "\n".join([printable(title), "", *_table(headings, "><>>>", self.columns)])


def _table(
    headings: list[str], alignments: str, columns: Sequence[ColumnSummary | ColumnDrift]
) -> list[str]:
    rows = ([column.name, *column.cells()] for column in columns)
    return table_lines(["Column", *headings], alignments, rows, len(columns))


def _percent(share: float | None) -> str:
    if share is None:
        return ""
    return "<0.1%" if 0 < share < 0.001 else f"{share:.1%}"

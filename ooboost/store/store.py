"""A store: a schema, its bins, and segments of binned rows in open files."""

from __future__ import annotations

import contextlib
import os
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from ooboost.errors import DataError
from ooboost.objectives import Floats
from ooboost.schema import Schema
from ooboost.store.bins import Bins
from ooboost.store.coverage import Coverage
from ooboost.store.layout import Layout
from ooboost.store.sources import Fingerprint

CODES, LABELS, WEIGHTS = "codes", "labels", "weights"


class PageSpot(NamedTuple):
    # In the codes file.
    offset: int
    n_bytes: int
    # Within the segment.
    first_row: int
    n_rows: int


@dataclass(frozen=True)
class Segment:
    """Consecutive rows that share a layout. Once written, a segment never changes."""

    # Its rows are in the files "<volume>.codes", "<volume>.labels" and "<volume>.weights".
    volume: str
    codes_offset: int
    volume_row: int
    first_row: int
    n_rows: int
    page_rows: int
    layout: Layout
    # Where its rows came from, in order, with the count from each.
    origins: Sequence[tuple[str, int]]
    # Each page's rows and bytes, where the layout has a listing, which makes them vary.
    page_sizes: Sequence[tuple[int, int]] = ()

    def pages(self) -> Iterator[PageSpot]:
        offset, first_row = self.codes_offset, 0
        for n_rows, n_bytes in self.page_sizes or self._even_sizes():
            yield PageSpot(offset, n_bytes, first_row, n_rows)
            offset, first_row = offset + n_bytes, first_row + n_rows

    def _even_sizes(self) -> Iterator[tuple[int, int]]:
        for start in range(0, self.n_rows, self.page_rows):
            n_rows = min(self.page_rows, self.n_rows - start)
            yield n_rows, self.layout.tile_bytes(n_rows)

    @property
    def codes_bytes(self) -> int:
        return sum(page.n_bytes for page in self.pages())


class Store(contextlib.AbstractContextManager["Store"]):
    """Binned rows, ready to train on. `prepare` makes one, and `open_store` opens it again."""

    def __init__(
        self,
        schema: Schema,
        bins: Bins,
        coverage: Coverage,
        segments: Sequence[Segment],
        files: Mapping[str, IO[bytes]],
        settings: Mapping[str, Any],
        sources: Sequence[Fingerprint] = (),
    ) -> None:
        self.schema, self.bins, self.segments, self.files = schema, bins, segments, files
        self.coverage = coverage
        # The parameters that it was made with, and under "data" the paths that it was made from.
        self.settings = settings
        self.sources = sources
        self.path: Path | None = None
        self.close = weakref.finalize(self, close_all, list(files.values()))

    @property
    def n_rows(self) -> int:
        return sum(segment.n_rows for segment in self.segments)

    @property
    def feature_names(self) -> list[str]:
        return [feature.name for feature in self.schema.features]

    @property
    def is_weighted(self) -> bool:
        return any(name.endswith(WEIGHTS) for name in self.files)

    def read_numbers(self, segment: Segment, part: str, start: int, n_rows: int) -> Floats:
        """Labels or weights, from a row within the segment on."""
        file = self.files[f"{segment.volume}.{part}"]
        return np.frombuffer(os.pread(file.fileno(), 8 * n_rows, 8 * (segment.volume_row + start)))

    def check_sources(self) -> None:
        for source in self.sources:
            if source.is_stale():
                raise DataError(
                    f"{source.path} has changed since it was binned. Run the job again on the "
                    "files, or prepare the store again."
                )

    def has_same_files(self, listed: Sequence[str]) -> bool:
        return sorted(map(os.path.abspath, listed)) == sorted(each.path for each in self.sources)

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Store {self.path}: {self.n_rows:,} rows, {len(self.schema.features)} features>"


def close_all(files: Iterable[IO[bytes]]) -> None:
    for file in files:
        # On a full disk, closing fails again at the write that has been reported already.
        with contextlib.suppress(OSError):
            file.close()

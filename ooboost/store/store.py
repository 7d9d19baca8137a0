"""A store: a schema, its bins, and segments of binned rows in open files."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import itertools
import os
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ooboost._ext.survey import hash_rows
from ooboost.blocks import EXPOSURES, GROUPS, OFFSETS, TIMES, Floats, Result
from ooboost.errors import DataError, FormatError
from ooboost.params import ROLES
from ooboost.schema import LARGEST_LABEL, LARGEST_WEIGHT, Schema, label_key
from ooboost.store.bins import Bins
from ooboost.store.coverage import Coverage
from ooboost.store.layout import Layout
from ooboost.store.sources import Fingerprint
from ooboost.store.values import split_values

if TYPE_CHECKING:
    from ooboost.store.changes import Changes

CODES, VALUES, LABELS, WEIGHTS = "codes", "values", "labels", "weights"
# The file that has each role's number for every row.
ROLE_PARTS = dict(zip(ROLES, (LABELS, WEIGHTS, OFFSETS, EXPOSURES, GROUPS, TIMES), strict=True))
PARTS = (CODES, VALUES, *ROLE_PARTS.values())
RANGES = {
    LABELS: (-LARGEST_LABEL, LARGEST_LABEL),
    WEIGHTS: (0, LARGEST_WEIGHT),
    OFFSETS: (-LARGEST_LABEL, LARGEST_LABEL),
    EXPOSURES: (1 / LARGEST_LABEL, LARGEST_LABEL),
    TIMES: (-LARGEST_LABEL, LARGEST_LABEL),
}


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

    # Its rows are in the files "<volume>.codes", "<volume>.labels" and so on.
    volume: str
    codes_offset: int
    volume_row: int
    first_row: int
    n_rows: int
    page_rows: int
    layout: Layout
    # Where its rows came from, in order, with the count from each. A local file's path is absolute.
    origins: Sequence[tuple[str, int]]
    # Each page's rows and bytes, where a listing or raw numbers make them vary.
    page_sizes: Sequence[tuple[int, int]] = ()
    # A text label is stored as its position here.
    classes: Sequence[str] = ()
    # Where the store keeps raw numbers, their start and each page's bytes.
    values_offset: int = 0
    value_sizes: Sequence[int] = ()

    def pages(self) -> Iterator[PageSpot]:
        offset, first_row = self.codes_offset, 0
        for n_rows, n_bytes in self.page_sizes or self._even_sizes():
            yield PageSpot(offset, n_bytes, first_row, n_rows)
            offset, first_row = offset + n_bytes, first_row + n_rows

    def value_extents(self) -> Iterator[tuple[int, int]]:
        """Each page's start and stop in the values file."""
        return itertools.pairwise(
            itertools.accumulate(self.value_sizes, initial=self.values_offset)
        )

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
        # Where it is one share of a job's rows: those of the shares before it, and after it.
        self.n_before = self.n_after = 0
        # Each feature's position in the files, which may hold others too.
        self.positions = np.arange(len(schema.features))
        # Of the files that have been checked, by name.
        self.checksums: dict[str, str] = {}
        self.close = weakref.finalize(self, close_all, list(files.values()))

    @property
    def n_rows(self) -> int:
        return sum(segment.n_rows for segment in self.segments)

    @property
    def feature_names(self) -> list[str]:
        return [feature.name for feature in self.schema.features]

    @property
    def is_weighted(self) -> bool:
        return self.schema.weight is not None

    @property
    def number_parts(self) -> list[str]:
        return [ROLE_PARTS[role] for role, name in self.schema.roles.items() if name is not None]

    def append(self, data: Any, **options: Any) -> Changes:
        """Adds files or a table, in the store's bins. It takes the Resources parameters.

        For a table, `target` and other roles may be arrays. A file that the store has is skipped.
        """
        from ooboost.store.changing import append

        return append(self, data, options)

    def update(self, data: Any = None, **options: Any) -> Changes:
        """Makes the store match its folder or glob, or from now on `data`.

        New files are added, changed ones replaced and removed ones dropped. It takes the Resources
        parameters.
        """
        from ooboost.store.changing import update

        return update(self, data, options)

    def become(self, other: Store) -> None:
        """Takes over a later state of the same store, and its open files."""
        self.close()
        other.close.detach()
        vars(self).update(vars(other))
        self.close = weakref.finalize(self, close_all, list(self.files.values()))

    def read_numbers(self, segment: Segment, part: str, start: int, n_rows: int) -> Floats:
        """From a row within the segment on. A text label is its position in the schema's."""
        file = self.files[f"{segment.volume}.{part}"]
        stored = np.frombuffer(
            os.pread(file.fileno(), 8 * n_rows, 8 * (segment.volume_row + start))
        )
        labels = self.schema.target.labels or ()
        if part == GROUPS:
            return stored
        lowest, highest = RANGES[part]
        if part == LABELS and segment.classes:
            lowest, highest = 0, len(segment.classes) - 1
        if len(stored) < n_rows or not lowest <= stored.min() <= stored.max() <= highest:
            raise self.damaged(part)
        if part != LABELS or not segment.classes or tuple(segment.classes) == labels:
            return stored
        known = {label_key(str(label)): position for position, label in enumerate(labels)}
        positions = np.array([known.get(label_key(each), -1) for each in segment.classes], float)
        return positions[stored.astype(np.intp)]

    def gather(self, work: Callable[[Store], Result]) -> list[Result]:
        """Does the work on each share of the rows, in order. This store is its own only share."""
        return [work(self)]

    def sign_numbers(self) -> NDArray[np.uint64]:
        """For each role, a hash of its numbers and their rows. Those of several shares add up."""
        totals = np.zeros((len(self.number_parts), 1), np.uint64)
        for total, part in zip(totals, self.number_parts, strict=True):
            first_row = self.n_before
            for numbers in self.numbers_of(part):
                # A round number's low bits are all 0, and so would be those of its product.
                bits = numbers.view(np.uint64) ^ numbers.view(np.uint64) >> 32
                total += (bits * (hash_rows(0, first_row, len(bits)) | 1)).sum()
                first_row += len(bits)
        return totals

    def numbers_of(self, part: str) -> Iterator[Floats]:
        """Page by page."""
        for segment in self.segments:
            for page in segment.pages():
                yield self.read_numbers(segment, part, page.first_row, page.n_rows)

    def sign_values(self) -> int:
        """A hash of the raw numbers and their rows, whatever the pages."""
        total = 0
        for segment in self.segments:
            file = self.files[f"{segment.volume}.{VALUES}"].fileno()
            for page, (start, stop) in zip(segment.pages(), segment.value_extents(), strict=True):
                own = split_values(np.frombuffer(os.pread(file, stop - start, start), np.uint8))
                hashes = hash_rows(0, segment.first_row + page.first_row, page.n_rows) | 1
                total += int((own.values.view(np.uint64) * hashes[own.rows]).sum())
        return total % 2**64

    def damaged(self, part: str) -> FormatError:
        return FormatError(f"The {part} of {self.path} are damaged. Prepare the store again.")

    def with_schema(self, schema: Schema) -> Store:
        """The same rows in the same open files, with levels added or other classes."""
        wider = copy.copy(self)
        wider.schema = schema
        if schema.features != self.schema.features:
            wider._restate(self.bins.with_levels(schema.features))
        return wider

    def with_features(self, kept: NDArray[np.intp]) -> Store:
        """The same rows in the same open files, with only those features, which must ascend."""
        narrow = copy.copy(self)
        if len(kept) < len(self.positions):
            features = tuple(self.schema.features[index] for index in kept.tolist())
            narrow.schema = dataclasses.replace(self.schema, features=features)
            narrow.positions = self.positions[kept]
            narrow._restate(self.bins.select(features, kept))
        return narrow

    def _restate(self, bins: Bins) -> None:
        layouts = {
            each: Layout(each.bundles_by_tile, each.digits, bins, self.positions)
            for each in {segment.layout for segment in self.segments}
        }
        self.bins = bins
        self.segments = [
            dataclasses.replace(each, layout=layouts[each.layout]) for each in self.segments
        ]

    @property
    def origins(self) -> list[tuple[str, int]]:
        return [origin for segment in self.segments for origin in segment.origins]

    def check_sources(self) -> None:
        for source in self.sources:
            if source.is_stale():
                advice = "Update the store" if self.path else "Run the job again"
                raise DataError(f"{source.path} has changed since it was binned. {advice}.")

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Store {self.path}: {self.n_rows:,} rows, {len(self.schema.features)} features>"


def close_all(files: Iterable[IO[bytes]]) -> None:
    for file in files:
        # On a full disk, closing fails again at the write that has been reported already.
        with contextlib.suppress(OSError):
            file.close()

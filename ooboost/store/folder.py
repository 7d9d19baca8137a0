"""A store's folder: its manifest, and how it is written, replaced and opened."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import os
import re
import shutil
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

from ooboost.errors import FormatError, ParameterError
from ooboost.files import (
    PathLike,
    check_folder_of,
    draft_name,
    insist,
    reading_archive,
    write_archive,
)
from ooboost.resources import writing_to
from ooboost.schema import Schema
from ooboost.store.bins import Bins
from ooboost.store.coverage import Coverage
from ooboost.store.ingest import Destination
from ooboost.store.layout import BYTE_CODES, DIGITS, MAX_PAGE_ROWS, MOST_TILE_BYTES, Layout
from ooboost.store.sources import Fingerprint, checksum, is_path
from ooboost.store.store import CODES, LABELS, WEIGHTS, Segment, Store, close_all

VERSION = 2
MANIFEST = "ooboost.manifest"

_DATA_FILE = re.compile(rf"[0-9a-f]{{12}}\.({CODES}|{LABELS}|{WEIGHTS})")


def is_store(data: Any) -> bool:
    if is_path(data):
        return os.path.isfile(os.path.join(os.path.expanduser(data), MANIFEST))
    return isinstance(data, Store)


def create_store(path: PathLike, fill: Callable[[Destination], Store]) -> Store:
    """Has `fill` write a store out of sight, and then puts it at `path`, whole."""
    folder = Path(path).expanduser().resolve()
    check_folder_of(folder)
    if folder.exists() and not is_store(folder) and (folder.is_file() or any(folder.iterdir())):
        raise ParameterError(f"{path} exists and is not a store, so it will not be replaced.")
    draft = draft_name(folder)
    try:
        with writing_to(folder):
            draft.mkdir()
        store = fill(Destination(str(draft), lambda name: open(draft / name, "xb+"), False))  # noqa: SIM115
        with writing_to(folder):
            for file in store.files.values():
                os.fsync(file.fileno())
            _write_manifest(store, draft / MANIFEST)
            _publish(draft, folder, store)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    store.path = folder
    return store


def _publish(draft: Path, folder: Path, store: Store) -> None:
    if not folder.exists():
        draft.rename(folder)
        return
    # Data files have names of their own, so the old store is whole until its manifest goes.
    # A run that has it open keeps reading the files that are unlinked here.
    superseded = [each for each in folder.iterdir() if _DATA_FILE.fullmatch(each.name)]
    for name in (*store.files, MANIFEST):
        (draft / name).replace(folder / name)
    for each in superseded:
        each.unlink(missing_ok=True)


def _write_manifest(store: Store, path: Path) -> None:
    layouts = list(dict.fromkeys(segment.layout for segment in store.segments))
    header = {
        "schema": store.schema.to_json(),
        "settings": store.settings,
        "layouts": [layout.bundles_by_tile for layout in layouts],
        "segments": [
            {**vars(segment), "layout": layouts.index(segment.layout)} for segment in store.segments
        ],
        "sources": [dataclasses.asdict(source) for source in store.sources],
        "checksums": {name: checksum(file) for name, file in store.files.items()},
    }
    arrays = {"cuts": store.bins.cuts, "cut_counts": store.bins.cut_counts}
    arrays |= store.coverage._asdict()
    arrays["digits"] = np.stack([layout.digits for layout in layouts])
    write_archive(path, "store", VERSION, header, arrays)


def open_store(path: PathLike) -> Store:
    """Opens a store that `prepare` wrote, and checks that it is whole."""
    folder = Path(path).expanduser()
    files: dict[str, IO[bytes]] = {}
    with (
        contextlib.ExitStack() as on_error,
        reading_archive(folder / MANIFEST, "store", VERSION) as (header, arrays),
    ):
        on_error.callback(lambda: close_all(files.values()))
        for name, expected in header["checksums"].items():
            insist(_DATA_FILE.fullmatch(name), "file name")
            files[name] = open(folder / name, "rb")  # noqa: SIM115
            if checksum(files[name]) != expected:
                raise FormatError(f"{folder / name} is damaged. Prepare the store again.")
        schema = Schema.from_json(header["schema"])
        bins = Bins(schema.features, arrays["cuts"], arrays["cut_counts"])
        if header["version"] == 1:
            _upgrade_from_1(header, arrays, bins)
        layouts = [
            _read_layout(tiles, digits, bins)
            for tiles, digits in zip(header["layouts"], arrays["digits"], strict=True)
        ]
        segments = [
            Segment(**{**each, "layout": layouts[each["layout"]]}) for each in header["segments"]
        ]
        _check_segments(segments, files, schema)
        sources = [Fingerprint(**each) for each in header["sources"]]
        coverage = Coverage(*(arrays[name] for name in Coverage._fields))
        store = Store(schema, bins, coverage, segments, files, dict(header["settings"]), sources)
        on_error.pop_all()
    store.path = folder
    return store


@contextlib.contextmanager
def opening_store(data: Any) -> Iterator[Store]:
    """A store or its path. It is closed afterwards only if it was opened here."""
    if not isinstance(data, Store):
        with open_store(data) as store:
            yield store
    elif data.close.alive:
        yield data
    else:
        raise ParameterError("That store has been closed. Open it again with open_store.")


def _upgrade_from_1(header: dict[str, Any], arrays: dict[str, Any], bins: Bins) -> None:
    """It has no digits or coverage, and gives each member of a bundle as (feature, radix)."""
    arrays["digits"] = digits = np.zeros((len(header["layouts"]), len(bins.counts)), DIGITS)
    digits["missing"] = bins.counts - 1
    for tiles, radixes in zip(header["layouts"], digits["radix"], strict=True):
        for bundle in (bundle for bundles in tiles for bundle in bundles):
            for index, (feature, radix) in enumerate(bundle):
                bundle[index], radixes[feature] = feature, radix
    # A level that was too rare to keep was stored as missing.
    has_missing = (digits["radix"] == bins.counts).any(axis=0) & bins.is_categorical.view(bool)
    unknown = np.full((len(bins.counts), 2), np.nan)
    arrays |= Coverage(unknown, np.zeros(0, np.uint64), has_missing)._asdict()


def _read_layout(tiles: list[list[list[int]]], digits: Any, bins: Bins) -> Layout:
    insist(digits.dtype == DIGITS and digits.shape == bins.counts.shape, "layout")
    radixes, missing = digits["radix"], digits["missing"]
    insist(((radixes >= 1) & (radixes <= missing + 1) & (missing < bins.counts)).all(), "layout")
    members = [feature for bundles in tiles for bundle in bundles for feature in bundle]
    insist(len(set(members) & set(range(len(digits)))) == len(members), "layout")
    for bundles in tiles:
        most_codes = BYTE_CODES if len(bundles) > 1 else BYTE_CODES**2
        insist(0 < len(bundles) <= MOST_TILE_BYTES, "layout")
        insist(max(math.prod(radixes[each].tolist()) for each in bundles) <= most_codes, "layout")
    layout = Layout(tiles, digits, bins)
    usual = digits["usual"][layout.listed]
    insist(((usual >= 0) & (usual < radixes[layout.listed])).all(), "layout")
    return layout


def _check_segments(
    segments: list[Segment], files: Mapping[str, IO[bytes]], schema: Schema
) -> None:
    sizes = {name: os.fstat(file.fileno()).st_size for name, file in files.items()}
    insist(segments, "segments")
    next_row = 0
    for segment in segments:
        insist(segment.first_row == next_row and segment.n_rows > 0, "row numbers")
        insist(0 < segment.page_rows <= MAX_PAGE_ROWS, "page size")
        room = sizes[f"{segment.volume}.{CODES}"] - segment.codes_bytes
        insist(0 <= segment.codes_offset <= room, "offset")
        for part in (LABELS,) if schema.weight is None else (LABELS, WEIGHTS):
            room = sizes[f"{segment.volume}.{part}"] // 8 - segment.n_rows
            insist(0 <= segment.volume_row <= room, "offset")
        next_row += segment.n_rows

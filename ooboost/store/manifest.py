"""A store's manifest: how it is written, and how it is read and checked."""

from __future__ import annotations

import dataclasses
import math
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np

from ooboost._ext.soundness import is_sound_page
from ooboost.archive import write_archive
from ooboost.errors import insist
from ooboost.params import BINS, COLUMNS, READING, settle
from ooboost.readers.csv_kinds import recall_fields
from ooboost.schema import Schema
from ooboost.store.bins import Bins, read_bins
from ooboost.store.coverage import Coverage
from ooboost.store.layout import (
    BYTE_CODES,
    DIGITS,
    MAX_PAGE_ROWS,
    MOST_TILE_BYTES,
    Layout,
    page_capacity,
)
from ooboost.store.sources import Fingerprint
from ooboost.store.store import CODES, VALUES, Segment, Store
from ooboost.store.values import check_values

VERSION = 3


def write_manifest(store: Store, path: Path) -> None:
    # Layouts that are alike become one, so that their pages are swept together.
    keys = {
        layout: (str(layout.bundles_by_tile), layout.digits.tobytes())
        for layout in dict.fromkeys(segment.layout for segment in store.segments)
    }
    layouts = {key: layout for layout, key in keys.items()}
    positions = {key: position for position, key in enumerate(layouts)}
    header = {
        "schema": store.schema.to_json(),
        "settings": store.settings,
        "layouts": [layout.bundles_by_tile for layout in layouts.values()],
        "segments": [
            {**vars(segment), "layout": positions[keys[segment.layout]]}
            for segment in store.segments
        ],
        "sources": [dataclasses.asdict(source) for source in store.sources],
        "checksums": store.checksums,
    }
    arrays: dict[str, Any] = {"cuts": store.bins.cuts, "cut_counts": store.bins.cut_counts}
    arrays |= store.coverage._asdict()
    if (implied := store.bins.implied_by_key) is not None:
        arrays["implied"] = implied
    arrays["digits"] = np.stack([layout.digits for layout in layouts.values()])
    write_archive(path, "store", VERSION, header, arrays)


def read_manifest(
    header: dict[str, Any], arrays: dict[str, Any], files: Mapping[str, IO[bytes]]
) -> Store:
    """For use inside `reading_archive`. It checks everything that a kernel would follow."""
    schema = Schema.from_json(header["schema"])
    bins = read_bins(schema.features, arrays["cuts"], arrays["cut_counts"], arrays.get("implied"))
    sources = [Fingerprint(**each) for each in header["sources"]]
    _check_paths([source.path for source in sources])
    if header["version"] == 1:
        _upgrade_from_1(header, arrays, bins)
        _upgrade_segments_from_1(header["segments"], schema, sources)
    layouts = [
        _read_layout(tiles, digits, bins)
        for tiles, digits in zip(header["layouts"], arrays["digits"], strict=True)
    ]
    segments = [
        Segment(**{**each, "layout": layouts[each["layout"]]}) for each in header["segments"]
    ]
    coverage = Coverage(*(arrays[name] for name in Coverage._fields))
    shapes = [(float, (len(bins.counts), 2)), (np.uint64, (coverage.rare_levels.size,))]
    found = [(each.dtype, each.shape) for each in coverage]
    insist(found == [*shapes, (bool, bins.counts.shape)], "coverage")
    settings = _read_settings(header["settings"])
    insist((settings["tree_method"] == "exact") == (bins.implied is not None), "settings")
    store = Store(schema, bins, coverage, segments, files, settings, sources)
    _check_segments(store)
    return store


def _check_paths(paths: list[str]) -> None:
    insist(isinstance(paths, list), "paths")
    insist(all(os.path.isabs(each) and "\0" not in each for each in paths), "paths")


def _read_settings(saved: Mapping[str, Any]) -> dict[str, Any]:
    settings = {"appended": [], **saved}
    habits = settings.pop("habits", {})
    for each in recall_fields(habits).values():
        spellings = (each.decimal, each.date_format)
        insist(all(isinstance(each, str | None) for each in spellings), "habits")
    places = {key: settings.pop(key) for key in ("data", "appended")}
    for paths in places.values():
        _check_paths(paths)
    groups = (COLUMNS, READING, BINS)
    return settle(settings, groups, "prepare").of_groups(*groups) | places | {"habits": habits}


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


def _upgrade_segments_from_1(
    segments: list[dict[str, Any]], schema: Schema, sources: Sequence[Fingerprint]
) -> None:
    """They have no classes, and their origins are paths as typed, in the order of the sources."""
    paths = (source.path for source in sources)
    for segment in segments:
        segment["classes"] = schema.target.texts
        for origin in segment["origins"]:
            tail = re.sub(r"^(~[^/]*/|\.\./|/)+", "", os.path.normpath(origin[0]))
            origin[0] = next((path for path in paths if path.endswith(f"/{tail}")), origin[0])


def _read_layout(tiles: list[list[list[int]]], digits: Any, bins: Bins) -> Layout:
    insist(digits.dtype == DIGITS and digits.shape == bins.counts.shape, "layout")
    radixes, missing = digits["radix"], digits["missing"]
    insist(((radixes >= 1) & (radixes <= missing + 1) & (missing < bins.counts)).all(), "layout")
    members = [feature for bundles in tiles for bundle in bundles for feature in bundle]
    insist(all(type(each) is int for each in members) and all(map(all, tiles)), "layout")
    insist(len(set(members) & set(range(len(digits)))) == len(members), "layout")
    for bundles in tiles:
        most_codes = BYTE_CODES if len(bundles) > 1 else BYTE_CODES**2
        insist(0 < len(bundles) <= MOST_TILE_BYTES, "layout")
        insist(max(math.prod(radixes[each].tolist()) for each in bundles) <= most_codes, "layout")
    layout = Layout(tiles, digits, bins)
    usual = digits["usual"][layout.listed]
    insist(((usual >= 0) & (usual < radixes[layout.listed])).all(), "layout")
    return layout


def _check_segments(store: Store) -> None:
    segments, files, schema, parts = store.segments, store.files, store.schema, store.number_parts
    sizes = {name: os.fstat(file.fileno()).st_size for name, file in files.items()}
    paged = [CODES] if store.bins.implied is None else [CODES, VALUES]
    volumes = {segment.volume for segment in segments}
    insist(segments, "segments")
    insist({f"{each}.{part}" for each in volumes for part in paged + parts} == {*files}, "files")
    next_row = 0
    for segment in segments:
        counts = [count for _, count in segment.origins]
        numbers = [segment.codes_offset, segment.volume_row, segment.first_row, segment.n_rows]
        numbers += [segment.page_rows, *counts, *(n for size in segment.page_sizes for n in size)]
        numbers += [segment.values_offset, *segment.value_sizes]
        insist(all(type(each) is int and each >= 0 for each in numbers), "segment")
        texts = [*segment.classes, *(name for name, _ in segment.origins)]
        insist(all(isinstance(each, str) for each in texts), "segment")
        insist(bool(segment.classes) == bool(schema.target.texts), "classes")
        insist(segment.first_row == next_row and segment.n_rows == sum(counts) > 0, "row numbers")
        for part in parts:
            n_rows = sizes[f"{segment.volume}.{part}"] // 8
            insist(segment.volume_row + segment.n_rows <= n_rows, "offset")
        insist(0 < segment.page_rows <= MAX_PAGE_ROWS, "page size")
        name = f"{segment.volume}.{CODES}"
        insist(segment.codes_offset + segment.codes_bytes <= sizes[name], "offset")
        _check_pages(segment, files[name])
        insist(bool(segment.value_sizes) == (VALUES in paged), "values")
        if segment.value_sizes:
            _check_values(segment, files[f"{segment.volume}.{VALUES}"], store.bins)
        next_row += segment.n_rows


def _check_values(segment: Segment, file: IO[bytes], bins: Bins) -> None:
    size = os.fstat(file.fileno()).st_size
    for page, (start, stop) in zip(segment.pages(), segment.value_extents(), strict=True):
        insist(start % 8 == 0 and stop <= size, "offset")
        check_values(os.pread(file.fileno(), stop - start, start), page.n_rows, bins)


def _check_pages(segment: Segment, codes: IO[bytes]) -> None:
    layout = segment.layout
    insist(sum(page.n_rows for page in segment.pages()) == segment.n_rows, "page size")
    for offset, n_bytes, _, n_rows in segment.pages():
        insist(0 < n_rows <= MAX_PAGE_ROWS and n_bytes >= layout.tile_bytes(n_rows), "page size")
        insist(offset % 64 == 0, "offset")
        # A byte cannot lead outside its 256 cells.
        if (layout.tiles["code_bytes"] != 1).any():
            page = os.pread(codes.fileno(), n_bytes, offset)
            shape = (n_rows, page_capacity(n_rows), layout.tiles, layout.n_cells)
            insist(is_sound_page(page, *shape), "page")

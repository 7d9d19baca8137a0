"""`append` and `update`: which files come and go, and the store that results."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ooboost.errors import DataError, NoRowsError, ParameterError
from ooboost.params import RESOURCES, Params, settle
from ooboost.progress import logger, showing_progress
from ooboost.readers import Kind
from ooboost.resources import Resources
from ooboost.schema import Target, label_key
from ooboost.store.changes import Changes, NoveltyCounter
from ooboost.store.folder import changing_store, is_store, reopen_store, revise_store
from ooboost.store.ingest import Destination, Extras, ingest
from ooboost.store.labels import survey_stored_labels
from ooboost.store.origins import files_in, open_files_of, with_settings
from ooboost.store.roles import Table, check_columns, open_table
from ooboost.store.sources import Fingerprint, checksum, list_files, locations
from ooboost.store.store import Segment, Store
from ooboost.store.survey import Precedent
from ooboost.store.volumes import tidy_volumes


def append(handle: Store, data: Any, options: dict[str, Any]) -> Changes:
    roles = {name: options.pop(name, None) for name in handle.schema.roles}
    if is_store(data):
        raise ParameterError("A store cannot be appended to another. Append its files.")
    with _revising(handle, settle(options, [RESOURCES], "append")) as revision:
        store, changes = revision.store, revision.changes
        if not (places := locations(data)):
            table = revision.open_table(data, roles)
            changes.added = [table.source.name]
            revision.commit(table)
            return changes
        known = {source.path: source for source in store.sources}
        for path in list_files(places):
            if path in known and known[path].is_stale():
                raise DataError(f"{path} is in the store, and has changed. Update the store.")
            (changes.skipped if path in known else changes.added).append(path)
        for path in changes.skipped:
            logger.warning("%s is in the store already, and was skipped.", path)
        for path, original in _find_copies(store, changes.added):
            raise DataError(f"{path} is a copy of {original}, and its rows would count twice.")
        covered = set(files_in(store.settings["data"]))
        if not covered.issuperset(changes.added):
            appended = dict.fromkeys([*store.settings["appended"], *places])
            store.settings = {**store.settings, "appended": list(appended)}
        if changes.added:
            revision.commit(revision.open_files(changes.added))
        return changes


def update(handle: Store, data: Any, options: dict[str, Any]) -> Changes:
    with _revising(handle, settle(options, [RESOURCES], "update")) as revision:
        store, changes = revision.store, revision.changes
        places = store.settings["data"] if data is None else locations(data)
        if not places:
            raise ParameterError("update needs local files, folders or globs to compare with.")
        known = {source.path: source for source in store.sources}
        # A file that was named and is gone was removed. A folder that is gone may be unmounted.
        present = [place for place in places if place not in known or os.path.exists(place)]
        listed = list_files(present or places)
        if all(map(os.path.isfile, places)):
            logger.info(
                "The store follows a list of files. To find new ones, pass a folder or glob."
            )
        has_moved = places != store.settings["data"]
        store.settings = {**store.settings, "data": present}
        changes.added = [path for path in listed if path not in known]
        wanted = set(listed)
        superseded = set()
        for path, original in _find_copies(store, changes.added):
            if original in wanted:
                logger.warning("%s is a copy of %s, so their rows count twice.", path, original)
            else:
                superseded.add(original)
        for path, source in known.items():
            if path in superseded or (path not in wanted and not source.is_appended):
                changes.dropped.append(path)
            elif source.is_stale():
                (changes.replaced if os.path.getsize(path) else changes.dropped).append(path)
        outgoing = {*changes.dropped, *changes.replaced}
        neighbours = revision.drop(outgoing, changes.added)
        incoming = [*changes.added, *changes.replaced, *neighbours]
        if incoming or outgoing or has_moved:
            revision.commit(revision.open_files(incoming))
        return changes


def _find_copies(store: Store, paths: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each new file that repeats one of the store's or an earlier new one, and that one."""

    def identity(source: Fingerprint) -> tuple[Any, ...]:
        # The same bytes in another partition are other rows.
        return source.size, source.checksum, *re.findall(r"[^/=]+=[^/]*(?=/)", source.path)

    origins = dict(store.origins)
    originals = {identity(each): each.path for each in store.sources if each.path in origins}
    sizes = Counter([*(key[0] for key in originals), *map(os.path.getsize, paths)])
    for path in paths:
        source = Fingerprint.take(path, True) if sizes[os.path.getsize(path)] > 1 else None
        if (
            source is not None
            and (original := originals.setdefault(identity(source), path)) != path
        ):
            yield path, original


@contextlib.contextmanager
def _revising(handle: Store, params: Params) -> Iterator[_Revision]:
    """Starts from what is on disk now, and afterwards brings the caller's store up to date."""
    folder = handle.path
    assert folder is not None
    with showing_progress(params.verbose), changing_store(folder):
        with reopen_store(folder, handle.checksums) as store:
            revision = _Revision(store, params)
            yield revision
        handle.become(reopen_store(folder, store.checksums))
    revision.changes.n_rows = handle.n_rows


class _Revision:
    def __init__(self, store: Store, params: Params) -> None:
        self.store, self.changes = store, Changes()
        self._params, self._resources = with_settings(store, params), Resources(params)
        self._fingerprints: list[Fingerprint] = []

    def open_table(self, data: Any, roles: dict[str, Any]) -> Table:
        schema = self.store.schema
        for role, name in schema.roles.items():
            if name is None and roles[role] is not None:
                raise ParameterError(f"The store has no {role}, so new rows cannot have one.")
            if name == f"({role})" and roles[role] is None:
                raise ParameterError(f"The store took its {role} from an array, so pass {role}.")
        given = {
            role: name if roles[role] is None else roles[role]
            for role, name in schema.roles.items()
        }
        return open_table(data, self._params, schema.missing, given)

    def open_files(self, paths: Sequence[str]) -> Table | None:
        schema = self.store.schema
        if not paths:
            return None
        return open_files_of(self.store, set(paths), schema.missing, self._params, schema.roles)

    def drop(self, paths: set[str], incoming: Sequence[str]) -> list[str]:
        """Returns the small files that shared a segment with them, and must be binned again."""
        kept, neighbours = [], []
        for segment in self.store.segments:
            own = [origin for origin, _ in segment.origins]
            is_parted = len(own) > 1 and any(own[0] < path < own[-1] for path in incoming)
            others = [origin for origin in own if origin not in paths]
            if len(others) == len(own) and not (is_parted and all(map(os.path.isfile, own))):
                kept.append(segment)
                continue
            for path in others:
                if not os.path.isfile(path):
                    raise DataError(
                        f"{path} is gone, and is needed, since it shares a segment with a small "
                        "file that has changed. Restore it, or prepare the store again."
                    )
            neighbours += others
        self.store.segments = kept
        gone = paths.union(neighbours)
        self.store.sources = [each for each in self.store.sources if each.path not in gone]
        return neighbours

    def commit(self, table: Table | None) -> None:
        assert self.store.path is not None
        with revise_store(self.store.path, lambda place: self._build(table, place)) as revised:
            self.store.checksums = revised.checksums

    def _build(self, table: Table | None, destination: Destination) -> Store:
        old, files = self.store, dict(self.store.files)
        segments, sources, coverage = list(old.segments), list(old.sources), old.coverage
        if table is not None and (new := self._ingest(table, destination)) is not None:
            old = old.with_schema(dataclasses.replace(old.schema, **_merged(old, new)))
            segments, coverage = [*old.segments, *new.segments], coverage.joined(new.coverage)
            files |= new.files
            old.settings = {
                **old.settings,
                "habits": old.settings["habits"] or new.settings["habits"],
            }
            new.close.detach()
        if not segments:
            raise DataError(f"That would leave {old.path} without a row.")
        covered = set(files_in(old.settings["data"]))
        sources += [dataclasses.replace(each, is_appended=True) for each in self._fingerprints]
        sources = [
            dataclasses.replace(each, is_appended=each.is_appended and each.path not in covered)
            for each in sources
        ]
        segments = tidy_volumes(_in_order(segments, sources), files, destination)
        volumes = {segment.volume for segment in segments}
        for name in [name for name in files if name.partition(".")[0] not in volumes]:
            files.pop(name).close()
        store = Store(old.schema, old.bins, coverage, segments, files, old.settings, sources)
        store.checksums = dict(old.checksums)
        target = survey_stored_labels(store)
        store.schema = dataclasses.replace(store.schema, target=target)
        if (before := self.store.schema.target.labels) and (target.texts or len(before) <= 2):
            self.changes.new_classes = [each for each in target.labels or () if each not in before]
        if before and len(before) == 2 and self.changes.new_classes and not target.texts:
            logger.warning(
                "The target has more than two values now, so training takes it for a number "
                "unless the objective is multiclass."
            )
        return store

    def _ingest(self, table: Table, destination: Destination) -> Store | None:
        """None where no row meets the store's filter."""
        old, changes = self.store, self.changes
        features, target = old.schema.features, old.schema.target
        check_columns(table, old.schema)
        counter = NoveltyCounter(old.coverage.ranges)
        precedent = Precedent(features, old.bins, old.coverage)
        extras = Extras(precedent=precedent, target_kind=Kind(target.kind), tap=counter)
        try:
            new = ingest(table, self._params, self._resources, destination, extras)
        except NoRowsError:
            taken = (Fingerprint.take(path, True) for path in table.source.files)
            self._fingerprints = [each for each in taken if each is not None]
            return None
        if not table.source.files and _has_volume_like(old, new):
            new.close()
            raise DataError(
                f"{old.path} has these very rows already, so they were not added again."
            )
        self._fingerprints = list(new.sources)
        for before, after, n_outside in zip(
            features, new.schema.features, counter.outside.tolist(), strict=True
        ):
            if before.levels is None and n_outside:
                changes.outside_bins[before.name] = n_outside
            elif added := (after.levels or ())[len(before.levels or ()) :]:
                changes.new_levels[before.name] = list(added)
        changes.without_level = {name: count for name, count in counter.unseen.items() if count}
        return new


def _has_volume_like(old: Store, new: Store) -> bool:
    """A table has no file to know it by, but the same rows are binned to the same bytes."""
    sums = {name.partition(".")[2]: checksum(file) for name, file in new.files.items()}
    return any(
        all(old.checksums[f"{segment.volume}.{part}"] == sums[part] for part in sums)
        for segment in old.segments
    )


def _merged(old: Store, new: Store) -> dict[str, Any]:
    target = old.schema.target
    spellings = {label_key(text): text for text in (*new.schema.target.texts, *target.texts)}
    labels = tuple(sorted(spellings.values())) or None
    return {"features": new.schema.features, "target": Target(target.name, target.kind, labels)}


def _in_order(segments: list[Segment], sources: Sequence[Fingerprint]) -> list[Segment]:
    """Files in sorted order, as a fresh store has them. With tables, the order of arrival."""
    paths = {source.path for source in sources}
    if all(segment.origins[0][0] in paths for segment in segments):
        segments = sorted(segments, key=lambda segment: segment.origins[0][0])
    starts = np.cumsum([0, *(segment.n_rows for segment in segments)]).tolist()
    return [
        dataclasses.replace(segment, first_row=start)
        for segment, start in zip(segments, starts, strict=False)
    ]

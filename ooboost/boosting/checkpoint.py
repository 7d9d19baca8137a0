"""A folder that keeps a job's bins and finished rounds, so that the job can pick up from there."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from ooboost.archive import reading_archive, write_archive
from ooboost.errors import DataError, FormatError, ParameterError, ResourceError
from ooboost.files import check_folder_of, locking
from ooboost.metrics.catalog import name_of
from ooboost.model.ensemble import Ensemble, read_ensemble, write_ensemble
from ooboost.params import TRAIN_GROUPS, Params
from ooboost.resources import writing_to
from ooboost.store.folder import create_store, is_store, open_store, remove_store
from ooboost.store.ingest import Destination
from ooboost.store.roles import Table
from ooboost.store.sources import locations
from ooboost.store.store import Store

VERSION = 2

_JOB, _LOCK, _MODEL, _STORE = "ooboost.checkpoint", "checkpoint.lock", "model.oob", "store"
_LEAST_SECONDS_BETWEEN = 1.0
# Saving takes longer as the model grows, so it is done more rarely.
_MOST_SHARE_OF_TIME = 0.01
# These may differ between a job's runs. The data is compared by its content.
_FREE = {"n_estimators", "valid", "init_model", "checkpoint"}
_FREE |= {
    "memory",
    "work_dir",
    "n_threads",
    "verbose",
    "device",
    "device_memory",
    "client",
    "workers",
}


def digest(parts: Iterable[Any]) -> str:
    """Of arrays, and of anything that JSON can hold."""
    hashed = xxhash.xxh3_64()
    for part in parts:
        is_array = isinstance(part, np.ndarray)
        hashed.update(np.ascontiguousarray(part).data if is_array else json.dumps(part).encode())
    return hashed.hexdigest()


def sign_rows(store: Store, valid_names: list[str], sums: Any, params: Params) -> str:
    """Whatever the rows' files or pages. `sums` is what `sum_bins` gives for the key 0."""
    parts: list[Any] = [store.schema.to_json(), valid_names, store.bins.cuts, sums]
    parts += [store.sign_values()] if params.tree_method == "exact" else []
    return digest([*parts, np.sum(store.gather(Store.sign_numbers), axis=0)])


def _sign_as_version_1(store: Store, valid_names: list[str], sums: Any, params: Params) -> str:
    outline = store.schema.to_json()
    if outline["time"] is None:
        del outline["time"]
    parts: list[Any] = [outline, valid_names, store.bins.cuts, sums]
    parts += [store.sign_values()] if params.tree_method == "exact" else []
    return digest(itertools.chain(parts, *map(store.numbers_of, store.number_parts)))


def describe_job(params: Params, earlier: Ensemble | None) -> dict[str, Any]:
    job = {
        name: value for name, value in params.of_groups(*TRAIN_GROUPS).items() if name not in _FREE
    }
    job["chooses_rounds"] = params.chooses_rounds
    job["init_model"] = earlier and _identify(earlier)
    job["first_round"] = earlier and earlier.forest.n_rounds
    return dict(json.loads(json.dumps(job, default=_name_of)))


def _identify(model: Ensemble) -> str:
    return digest([model.schema.to_json(), model.origin.intercept, *vars(model.forest).values()])


def _has_moved_on(own: dict[str, Any], job: dict[str, Any], saved: Ensemble) -> bool:
    before, now = own.get("first_round") or 0, job["first_round"] or 0
    return 0 < before < now and _identify(saved.first_rounds(now)) == job["init_model"]


def _name_of(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    return name_of(value) if callable(value) else "an array"


@contextlib.contextmanager
def opening_checkpoint(params: Params, earlier: Ensemble | None) -> Iterator[Checkpoint]:
    assert params.checkpoint is not None
    folder = Path(params.checkpoint).resolve()
    check_folder_of(folder)
    with writing_to(folder):
        names = {each.name for each in folder.iterdir()} if folder.is_dir() else set()
        if folder.is_file() or (names and not names & {_JOB, _LOCK}):
            raise ParameterError(
                f"{folder} exists and is not a checkpoint, so it will not be used."
            )
        folder.mkdir(exist_ok=True)

    def refuse() -> None:
        raise ResourceError(f"Another run is using the checkpoint {folder}.")

    with locking(folder / _LOCK, refuse, os.O_RDWR | os.O_CREAT):
        yield Checkpoint(folder, describe_job(params, earlier))


class Checkpoint:
    """Until it has a round, any job may take it over."""

    def __init__(self, folder: Path, job: dict[str, Any]) -> None:
        self.folder, self._job, self._rows = folder, job, None
        self.saved = read_ensemble(folder / _MODEL) if (folder / _MODEL).exists() else None
        own, self._trials, self._version = None, {}, VERSION
        if self.saved is not None or (folder / _JOB).exists():
            with reading_archive(folder / _JOB, "checkpoint", VERSION) as (header, _):
                self._version = header["version"]
                # A parameter that is newer than the checkpoint had its default then.
                own = describe_job(Params(n_estimators=1), None) | header["job"]
                self._rows, self._trials = header["rows"], dict(header.get("trials", {}))
        # The job's own start, where it has since written its rounds over init_model.
        self.first_rounds: Ensemble | None = None
        if own and self.saved and _has_moved_on(own, job, self.saved):
            job |= {name: own[name] for name in ("init_model", "first_round")}
            self.first_rounds = self.saved.first_rounds(own["first_round"])
        if own != job and own is not None and self.saved is not None:
            name = next(name for name in {**own, **job} if own.get(name) != job.get(name))
            cause = f"{name}={own.get(name)!r}, and this job has {job.get(name)!r}"
            cause = "another init_model" if name == "init_model" else cause
            if name == "chooses_rounds":
                cause = f"n_estimators {'unset' if own[name] else 'set'}, unlike this job"
            raise ParameterError(self._refusal(f"was made with {cause}"))
        if own != job:
            remove_store(folder / _STORE)
            self._trials = {}
            self._write_job()
        self._next_save = time.monotonic() + _LEAST_SECONDS_BETWEEN

    def _refusal(self, cause: str) -> str:
        return f"The checkpoint {self.folder} {cause}. Remove it to start again, or choose another."

    def _write_job(self) -> None:
        header = {"job": self._job, "rows": self._rows, "trials": self._trials}
        write_archive(self.folder / _JOB, "checkpoint", self._version, header, {})

    def find_store(self, table: Table) -> Store | None:
        """Its bins, if they are whole and were made from these files as they are now."""
        if not is_store(self.folder / _STORE) or not locations(table.data):
            return None
        try:
            store = open_store(self.folder / _STORE)
        except FormatError:
            return None
        paths = [os.path.abspath(path) for path in table.source.files]
        if (
            store.settings["data"] == locations(table.data)
            and paths == [source.path for source in store.sources]
            and not any(source.is_stale() for source in store.sources)
        ):
            return store
        store.close()
        return None

    def may_keep_bins(self, table: Table) -> bool:
        """Only files can be recognized unread. Its own bins stay, in case these rows differ."""
        has_own = self.saved is not None and is_store(self.folder / _STORE)
        return bool(locations(table.data)) and not has_own

    def keep_bins(self, fill: Callable[[Destination], Store]) -> Store:
        # A loss of power would only cost binning again, so the disk is not waited for.
        return create_store(self.folder / _STORE, fill, is_durable=False)

    def check_rows(self, store: Store, valid_names: list[str], sums: Any, params: Params) -> None:
        rows = sign_rows(store, valid_names, sums, params)
        if self.saved is not None and self._version == 1:
            if not store.segments:
                raise ParameterError(self._refusal("is of a format that a cluster cannot check"))
            if _sign_as_version_1(store, valid_names, sums, params) != self._rows:
                raise self.other_data("training")
        elif self.saved is not None and rows != self._rows:
            raise self.other_data("training")
        if rows != self._rows:
            self._rows, self._version = rows, VERSION
            self._write_job()

    def remember(self, trial: str, find: Callable[[], Any]) -> Any:
        """What was found for that trial before, or else is found now. JSON must hold it."""
        if trial not in self._trials:
            self._trials[trial] = find()
            self._write_job()
        return self._trials[trial]

    def other_data(self, kind: str) -> DataError:
        return DataError(self._refusal(f"was made from other {kind} data"))

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._next_save

    def save(self, snapshot: Callable[[], Ensemble]) -> None:
        started = time.monotonic()
        write_ensemble(snapshot(), self.folder / _MODEL)
        now = time.monotonic()
        self._next_save = now + max(_LEAST_SECONDS_BETWEEN, (now - started) / _MOST_SHARE_OF_TIME)

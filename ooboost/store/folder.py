"""A store's folder: how it is written, replaced, locked and opened."""

from __future__ import annotations

import contextlib
import copy
import os
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any

from ooboost.archive import reading_archive
from ooboost.errors import FormatError, ParameterError, insist
from ooboost.files import PathLike, check_folder_of, drafting, locking, sync
from ooboost.progress import logger
from ooboost.resources import writing_to
from ooboost.store.ingest import Destination
from ooboost.store.manifest import VERSION, read_manifest, write_manifest
from ooboost.store.sources import checksum, is_path
from ooboost.store.store import PARTS, Store, close_all

MANIFEST = "ooboost.manifest"

_LOCK = "ooboost.lock"
_DATA_FILE = re.compile(rf"[0-9a-f]{{12}}\.({'|'.join(PARTS)})")


def is_store(data: Any) -> bool:
    if is_path(data):
        return os.path.isfile(os.path.join(os.path.expanduser(data), MANIFEST))
    return isinstance(data, Store)


def create_store(
    path: PathLike, fill: Callable[[Destination], Store], is_durable: bool = True
) -> Store:
    """Has `fill` write a store out of sight, and then puts it at `path`, whole."""
    folder = Path(path).expanduser().resolve()
    if is_store(folder):
        with changing_store(folder):
            return revise_store(folder, fill)
    check_folder_of(folder)
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise ParameterError(f"{path} exists and is not a store, so it will not be replaced.")
    with drafting(folder, Path.mkdir) as draft:
        store = _write_draft(draft, folder, fill, is_durable)
        with writing_to(folder):
            if not folder.exists():
                draft.rename(folder)
            else:
                with changing_store(folder):
                    _publish(draft, folder, store)
    return store


def remove_store(folder: Path) -> None:
    """Anything else at that path is left alone."""
    if is_store(folder):
        with drafting(folder, Path.mkdir) as doomed, writing_to(folder):
            folder.rename(doomed / folder.name)


def changing_store(folder: Path) -> contextlib.AbstractContextManager[None]:
    """Writers take turns. Readers need no lock, as no data file is ever changed."""

    def announce() -> None:
        logger.warning("Waiting for another run to finish changing %s", folder)

    return locking(folder / _LOCK, announce, os.O_RDWR | os.O_CREAT)


def revise_store(folder: Path, fill: Callable[[Destination], Store]) -> Store:
    """Within `changing_store`. The store that `fill` returns may keep files of the present one."""
    with drafting(folder / "volume", Path.mkdir) as draft:
        store = _write_draft(draft, folder, fill, is_durable=True)
        with writing_to(folder):
            _publish(draft, folder, store)
    return store


def _write_draft(
    draft: Path, folder: Path, fill: Callable[[Destination], Store], is_durable: bool
) -> Store:
    store = fill(Destination(str(folder), draft, lambda name: open(draft / name, "xb+"), False))  # noqa: SIM115
    with writing_to(folder):
        for name in store.files.keys() - store.checksums.keys():
            if is_durable:
                os.fsync(store.files[name].fileno())
            store.checksums[name] = checksum(store.files[name])
        store.checksums = {name: store.checksums[name] for name in store.files}
        write_manifest(store, draft / MANIFEST)
    store.path = folder
    return store


def _publish(draft: Path, folder: Path, store: Store) -> None:
    """Data files have names of their own, so the old store is whole until its manifest goes."""
    for name in store.files:
        if (draft / name).exists():
            (draft / name).replace(folder / name)
    sync(folder)
    (draft / MANIFEST).replace(folder / MANIFEST)
    sync(folder)
    # A run that has these open keeps reading them.
    for each in folder.iterdir():
        if _DATA_FILE.fullmatch(each.name) and each.name not in store.files:
            each.unlink(missing_ok=True)


def open_store(path: PathLike) -> Store:
    """Opens a store that `prepare` wrote, and checks that it is whole."""
    return reopen_store(Path(path).expanduser().absolute(), {})


def reopen_store(folder: Path, checked: Mapping[str, str]) -> Store:
    """Files whose checksums are in `checked` are not read again."""
    absent = None
    while True:
        files: dict[str, IO[bytes]] = {}
        with (
            contextlib.ExitStack() as on_error,
            reading_archive(folder / MANIFEST, "store", VERSION) as (header, arrays),
        ):
            on_error.callback(close_all, files.values())
            checksums = dict(header["checksums"].items())
            insist(all(map(_DATA_FILE.fullmatch, checksums)), "file name")
            try:
                files.update((name, open(folder / name, "rb")) for name in checksums)  # noqa: SIM115
            except FileNotFoundError as error:
                # A writer may have just replaced the manifest, and removed the file.
                if error.filename == absent:
                    raise
                absent = error.filename
                continue
            for name, expected in checksums.items():
                if expected != (checked.get(name) or checksum(files[name])):
                    raise FormatError(f"{folder / name} is damaged. Prepare the store again.")
            store = read_manifest(header, arrays, files)
            on_error.pop_all()
        store.path, store.checksums = folder, checksums
        return store


@contextlib.contextmanager
def opening_store(data: Any) -> Iterator[Store]:
    """A store or its path. It is closed afterwards only if it was opened here."""
    if not isinstance(data, Store):
        with open_store(data) as store:
            yield store
    elif data.close.alive:
        # A copy, which `append` in another thread does not change.
        yield copy.copy(data)
    else:
        raise ParameterError("That store has been closed. Open it again with open_store.")

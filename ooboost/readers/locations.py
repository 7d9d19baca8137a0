"""Finds the files behind paths, folders, globs and object-store URLs."""

from __future__ import annotations

import contextlib
import fnmatch
import glob
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.fs

from ooboost.errors import DataError, did_you_mean

_URL = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]+://")
_WILDCARD = re.compile(r"[*?\[]")
_PARTITION = re.compile(r"([^=/]+)=([^/]*)/")
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
# Files that lie beside data and are not data.
_COMPANIONS = re.compile(r"(?i)^[._]|^~\$|^readme|^manifest$|\.(crc|md|json|oob)$|_\$folder\$$")
_OWN_MARKERS = ("ooboost.manifest", "ooboost.checkpoint")
_LOCAL = pyarrow.fs.LocalFileSystem()


@dataclass(frozen=True, slots=True)
class Location:
    """A file, and the Hive partition that its folders put it in."""

    # As the user would write it. For a URL this leaves out the query, which may hold secrets.
    name: str
    filesystem: Any
    path: str
    size: int
    partition: tuple[tuple[str, str | None], ...] = ()

    @property
    def is_local(self) -> bool:
        return isinstance(self.filesystem, pyarrow.fs.LocalFileSystem)

    def open(self) -> pa.NativeFile:
        return self.filesystem.open_input_file(self.path)


@contextlib.contextmanager
def reading(name: str) -> Iterator[None]:
    """Reports what a library raises on a damaged or unreachable file as a `DataError`."""
    try:
        yield
    except MemoryError:
        raise
    except (OSError, pa.ArrowException) as error:
        raise DataError(f"Cannot read {name}: {' '.join(str(error).split())}") from None


def display_name(pattern: str) -> str:
    """A path or URL without the keys and options that a URL may carry."""
    if not _URL.match(pattern):
        return pattern
    return re.sub(r"://[^/]*@", "://", pattern.partition("?")[0])


def find_files(patterns: Sequence[str]) -> list[Location]:
    """Each file once, in sorted order."""
    found: dict[str, Location] = {}
    for pattern in patterns:
        with reading(display_name(pattern)):
            found.update((location.path, location) for location in _expand(pattern))
    return sorted(found.values(), key=lambda location: location.path)


def _expand(pattern: str) -> list[Location]:
    name = display_name(pattern)
    filesystem, path = _LOCAL, os.path.abspath(os.path.expanduser(pattern))
    if _URL.match(pattern):
        filesystem, path = pyarrow.fs.FileSystem.from_uri(pattern)
        path = path.rstrip("/")
    path = path.replace(os.sep, "/")
    info = filesystem.get_file_info(path)
    if info.type == pyarrow.fs.FileType.File:
        return [Location(name, filesystem, path, info.size)]
    if info.type == pyarrow.fs.FileType.Directory:
        root, shown_root, infos = path, name, _walk(filesystem, path)
    elif info.type == pyarrow.fs.FileType.Unknown:
        raise DataError(f"{name} is not a regular file. Send a pipe to standard input, as '-'.")
    elif _WILDCARD.search(name):
        shown_root = os.path.dirname(_WILDCARD.split(name)[0])
        depth = name[len(shown_root) :].strip("/").count("/") + 1
        root = path.rsplit("/", depth)[0]
        infos = _glob(filesystem, root, path[len(root) + 1 :])
    else:
        raise DataError(f"{name} does not exist.{_nearest_file(name)}")
    # A store or checkpoint may be kept beside the data that it was made from.
    own = tuple(
        f"{os.path.dirname(each.path)}/" for each in infos if each.base_name in _OWN_MARKERS
    )
    locations = []
    for info in (each for each in infos if not each.path.startswith(own)):
        relative = info.path[len(root) + 1 :]
        if not any(_COMPANIONS.search(step) and "=" not in step for step in relative.split("/")):
            shown = os.path.join(shown_root, relative)
            locations.append(
                Location(shown, filesystem, info.path, info.size, _partition(relative))
            )
    _refuse_table_formats(filesystem, root, [info.path for info in infos], name)
    if not locations:
        raise DataError(f"No data files were found in {name}.")
    return locations


def _walk(filesystem: Any, folder: str) -> list[Any]:
    selector = pyarrow.fs.FileSelector(folder, allow_not_found=True, recursive=True)
    return [info for info in filesystem.get_file_info(selector) if info.is_file]


def _glob(filesystem: Any, root: str, pattern: str) -> list[Any]:
    """The files that match, and those in folders that match."""
    if filesystem is not _LOCAL:
        steps = pattern.split("/")
        infos = _walk(filesystem, root)
        return [
            info for info in infos if _starts_with(info.path[len(root) + 1 :].split("/"), steps)
        ]
    paths = [f"{root}/{path}" for path in glob.glob(pattern, root_dir=root or "/", recursive=True)]
    infos = filesystem.get_file_info([path.rstrip("/") for path in paths])
    return [
        file
        for info in infos
        for file in (_walk(filesystem, info.path) if os.path.isdir(info.path) else [info])
    ]


def _starts_with(steps: Sequence[str], patterns: Sequence[str]) -> bool:
    if not patterns or not steps:
        return not patterns
    if patterns[0] == "**":
        return _starts_with(steps, patterns[1:]) or _starts_with(steps[1:], patterns)
    return fnmatch.fnmatchcase(steps[0], patterns[0]) and _starts_with(steps[1:], patterns[1:])


def _partition(relative: str) -> tuple[tuple[str, str | None], ...]:
    return tuple(
        (unquote(key), None if value == _HIVE_NULL else unquote(value))
        for key, value in _PARTITION.findall(relative)
    )


def _refuse_table_formats(filesystem: Any, root: str, paths: Sequence[str], name: str) -> None:
    """Such a table's log says which files are current, so its folder alone gives wrong rows."""
    folders = {root}
    # A table may lie above the files asked for, or anywhere below them.
    folder = root
    while re.search(r"/(data|[^/]+=[^/]*)$", folder):
        folder = folder.rpartition("/")[0]
        folders.add(folder)
    for path in paths:
        folder = re.sub(r"(/data)?(/[^/]+=[^/]*)*/[^/]+$", "", path)
        folders.add(folder.removesuffix("/_delta_log").removesuffix("/metadata"))
    for folder in sorted(folders):
        if _walk(filesystem, f"{folder}/_delta_log"):
            table_format = "Delta"
        elif filesystem.get_file_info(f"{folder}/metadata").type == pyarrow.fs.FileType.Directory:
            listed = _walk(filesystem, f"{folder}/metadata")
            if not any(".metadata.json" in info.path for info in listed):
                continue
            table_format = "Iceberg"
        else:
            continue
        raise DataError(
            f"{name} holds files of the {table_format} table {folder}, and only its log knows "
            "which of them are current. Pass a LazyFrame instead: "
            f"ooboost.train(polars.scan_{table_format.lower()}(...), ...)."
        )


def _nearest_file(name: str) -> str:
    folder, base = os.path.split(name)
    return did_you_mean(base, os.listdir(folder or ".")) if os.path.isdir(folder or ".") else ""

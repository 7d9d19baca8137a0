"""Fingerprints of the files behind a store, to notice when its bins have gone stale."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import IO, Any

import xxhash

from ooboost.errors import DataError
from ooboost.readers.locations import find_files

_READ_BYTES = 1 << 20


def is_path(data: Any) -> bool:
    return isinstance(data, str | os.PathLike)


def locations(data: Any) -> list[str]:
    """The local paths, folders and globs that `data` names, in a form that works from anywhere."""
    paths = data if isinstance(data, list | tuple) else [data]
    if not all(is_path(each) and "://" not in str(each) and each != "-" for each in paths):
        return []
    return [os.path.abspath(os.path.expanduser(each)) for each in paths]


def origin_name(name: str) -> str:
    """What a store calls the source of some rows."""
    return os.path.abspath(name) if os.path.isfile(name) else name


def list_files(places: Sequence[str]) -> list[str]:
    """The absolute paths of the files that local paths, folders and globs hold now."""
    return [each.path for each in find_files(places) if each.size]


def checksum(file: IO[bytes]) -> str:
    digest, offset = xxhash.xxh3_64(), 0
    # Reading by offset leaves the file's position alone, so threads can share it.
    while block := os.pread(file.fileno(), _READ_BYTES, offset):
        digest.update(block)
        offset += len(block)
    return digest.hexdigest()


@dataclass(frozen=True)
class Fingerprint:
    path: str
    size: int
    modified_ns: int
    checksum: str | None
    # Whether it lies outside the store's own folder or glob, so that `update` does not drop it.
    is_appended: bool = False

    @classmethod
    def take(cls, path: str, with_checksum: bool) -> Fingerprint | None:
        """None for what is not a regular local file."""
        if not os.path.isfile(path):
            return None
        try:
            with open(path, "rb") as file:
                status = os.fstat(file.fileno())
                digest = checksum(file) if with_checksum else None
        except OSError as error:
            raise DataError(f"Cannot read {path}: {error.strerror}.") from None
        return cls(os.path.abspath(path), status.st_size, status.st_mtime_ns, digest)

    def is_stale(self) -> bool:
        """A file that is gone is not stale, and nor is one that was only touched or copied."""
        now = Fingerprint.take(self.path, with_checksum=False)
        if now is None or (now.size, now.modified_ns) == (self.size, self.modified_ns):
            return False
        if now.size != self.size or self.checksum is None:
            return True
        now = Fingerprint.take(self.path, with_checksum=True)
        return now is not None and now.checksum != self.checksum

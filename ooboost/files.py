"""Outputs that appear whole or not at all, and the locks that keep their writers apart."""

from __future__ import annotations

import contextlib
import fcntl
import glob
import os
import secrets
import shutil
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from ooboost.errors import ParameterError, ResourceError
from ooboost.resources import writing_to

PathLike = str | os.PathLike[str]


def check_output(path: PathLike, inputs: Iterable[str] = ()) -> Path:
    """Refuses, before any work is done, a file that cannot or must not be written."""
    # Resolved, so that a link's target is replaced and the link stays.
    target = Path(path).expanduser().resolve()
    if target.exists():
        if not target.is_file():
            raise ParameterError(f"Cannot write to {path}: it is not a regular file.")
        if any(os.path.exists(each) and target.samefile(each) for each in inputs):
            raise ParameterError(f"Cannot write to {path}: it is an input.")
    check_folder_of(target)
    return target


def check_folder_of(target: Path) -> None:
    if not target.parent.is_dir():
        raise ParameterError(f"Cannot write to {target}: there is no folder {target.parent}.")
    if not os.access(target.parent, os.W_OK):
        raise ResourceError(f"Cannot write to {target}: its folder is read-only.")


@contextlib.contextmanager
def locking(path: Path, if_busy: Callable[[], None], flags: int = os.O_RDWR) -> Iterator[None]:
    """Waits for the lock, unless `if_busy` raises. The system frees it however a process ends."""
    with writing_to(path):
        descriptor = os.open(path, flags, 0o666)
    try:
        with writing_to(path):
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                if_busy()
                fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        # Closing is not enough, as a forked child may hold a copy.
        with contextlib.suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_UN)
        os.close(descriptor)


@contextlib.contextmanager
def drafting(target: Path, create: Callable[[Path], None]) -> Iterator[Path]:
    """A new file or folder, which is removed afterwards unless it has been renamed.

    It lies beside the target, so that renaming is atomic, and is hidden, so that readers skip it.
    It is locked, so one that is not was left by a run that was killed.
    """
    prefix = f".{target.name[:50]}."
    for left in target.parent.glob(f"{glob.escape(prefix)}{'[0-9a-f]' * 8}.partial"):
        with contextlib.suppress(ResourceError), _holding(left, _refuse):
            _remove(left)
    while True:
        draft = target.with_name(f"{prefix}{secrets.token_hex(4)}.partial")
        with contextlib.ExitStack() as held:
            held.callback(_remove, draft)
            with writing_to(target):
                create(draft)
            try:
                held.enter_context(_holding(draft, lambda: None))
            except ResourceError:
                if draft.exists():
                    raise
            # Before it was locked, another run may have taken it for a leftover.
            if draft.exists():
                yield draft
                return


def _holding(draft: Path, if_busy: Callable[[], None]) -> contextlib.AbstractContextManager[None]:
    return locking(draft, if_busy, os.O_NOFOLLOW | (os.O_RDONLY if draft.is_dir() else os.O_RDWR))


def _refuse() -> None:
    raise ResourceError


def _remove(draft: Path) -> None:
    shutil.rmtree(draft, ignore_errors=True)
    with contextlib.suppress(OSError):
        draft.unlink()


def sync(path: Path) -> None:
    """Makes a file's content, or a folder's names, outlast a loss of power."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Yields a path to write, which takes the target's place if the block succeeds."""
    mode = target.stat().st_mode & 0o777 | 0o600 if target.exists() else 0o666
    with drafting(target, lambda draft: draft.touch(mode)) as draft:
        yield draft
        with writing_to(target):
            sync(draft)
            draft.replace(target)
        # Some file systems cannot do this for a folder, and the output is in place by now.
        with contextlib.suppress(OSError):
            sync(target.parent)

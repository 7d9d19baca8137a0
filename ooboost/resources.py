"""The memory, threads and disk that a job may use."""

from __future__ import annotations

import contextlib
import math
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import IO

import psutil

from ooboost._ext import threads
from ooboost.errors import ResourceError
from ooboost.params import Params

MIB = 1 << 20

# The command line owns its process, so its budget also covers the interpreter and the imports.
OWNS_PROCESS: ContextVar[bool] = ContextVar("owns_process", default=False)

# Left unplanned, for Python's own objects, thread stacks and code that is yet to be paged in.
_HEADROOM = 16 * MIB
_CGROUP = Path("/sys/fs/cgroup")

if hasattr(os, "register_at_fork"):
    # A child would wait for ever on OpenMP threads that it did not inherit.
    os.register_at_fork(before=threads.stop_pool)


class Resources:
    """What one job may use. Its memory is counted from the moment that this is made."""

    def __init__(self, params: Params) -> None:
        self._process = psutil.Process()
        resident = self._process.memory_info().rss
        self._baseline = 0 if OWNS_PROCESS.get() else resident
        self.memory = params.memory or free_memory() // 2 + resident - self._baseline
        self.n_threads = params.n_threads or usable_cpus()
        # Promised to a later stage of the job.
        self.reserved = 0
        # Told to the user if the budget is too small.
        self.reason = ""
        self._work_dir = params.work_dir
        if self._work_dir is not None:
            self.scratch_file().close()

    def spare_memory(self) -> int:
        return self.memory - self._used_memory() - _HEADROOM

    def require_memory(self, n_bytes: int, job: str) -> None:
        if n_bytes > self.spare_memory():
            raise ResourceError(
                f"A memory budget of {format_size(self.memory)} is too small to {job}. "
                f"Set memory to at least {math.ceil(self.budget_for(n_bytes) / MIB)}MB."
                + self.reason
            )

    def budget_for(self, n_bytes: int) -> int:
        """The budget that would leave `n_bytes` to spare."""
        # The process is never quite the same size twice, so this leaves some room.
        return self._used_memory() + _HEADROOM + n_bytes + 8 * MIB

    @contextlib.contextmanager
    def reserving(self, n_bytes: int) -> Iterator[None]:
        self.reserved += n_bytes
        try:
            yield
        finally:
            self.reserved -= n_bytes

    def _used_memory(self) -> int:
        return max(0, self._process.memory_info().rss - self._baseline) + self.reserved

    @property
    def work_dir(self) -> str:
        if self._work_dir is None:
            self._work_dir = default_work_dir()
        return self._work_dir

    def scratch_file(self) -> IO[bytes]:
        """A file without a name, which the system removes however the process ends."""
        with writing_to(self.work_dir):
            os.makedirs(self.work_dir, exist_ok=True)
            return tempfile.TemporaryFile(prefix="ooboost-", dir=self.work_dir)


@contextlib.contextmanager
def writing_to(place: str | os.PathLike[str]) -> Iterator[None]:
    """Turns a full disk, a missing folder and the like into one clear error."""
    try:
        yield
    except OSError as error:
        raise ResourceError(f"Cannot write to {place}: {error.strerror or error}.") from None


def require_disk(folder: str | os.PathLike[str], n_bytes: int) -> None:
    free = shutil.disk_usage(folder).free
    if n_bytes > free:
        raise ResourceError(
            f"This job needs at least {format_size(n_bytes)} of disk in {folder}, which has "
            f"{format_size(free)} free."
        )


def format_size(n_bytes: float) -> str:
    if n_bytes < MIB:
        return f"{math.ceil(n_bytes / 1024)}KB"
    return f"{n_bytes / MIB:.4g}MB" if n_bytes < 1024 * MIB else f"{n_bytes / 1024 / MIB:.1f}GB"


def default_work_dir() -> str:
    """The first usual place for temporary files that is not held in RAM."""
    mounts = {each.mountpoint: each.fstype for each in psutil.disk_partitions(all=True)}
    for candidate in (tempfile.gettempdir(), "/var/tmp", os.curdir):
        folder = Path(candidate).resolve()
        system = next(
            (mounts[str(at)] for at in (folder, *folder.parents) if str(at) in mounts), ""
        )
        if system not in ("tmpfs", "ramfs", "devtmpfs") and os.access(folder, os.W_OK):
            return str(folder)
    raise ResourceError("No folder on disk was found for temporary files. Set work_dir.")


def usable_cpus(cgroup: Path = _CGROUP) -> int:
    quota = _read_numbers(cgroup / "cpu.max") or _read_numbers(
        cgroup / "cpu/cpu.cfs_quota_us", cgroup / "cpu/cpu.cfs_period_us"
    )
    n_cpus = threads.default_threads()
    return min(n_cpus, math.ceil(quota[0] / quota[1])) if quota and quota[0] > 0 else n_cpus


def free_memory(cgroup: Path = _CGROUP) -> int:
    """What the machine has available, or less where a container's limit says so."""
    free: int = psutil.virtual_memory().available
    for folder, limit_file, held_key in (
        (cgroup, "memory.max", "anon"),
        (cgroup / "memory", "memory.limit_in_bytes", "total_rss"),
    ):
        if limit := _read_numbers(folder / limit_file):
            # The group's usage counts its page cache, which would be given up on demand.
            words = (folder / "memory.stat").read_text().split()
            held = dict(zip(words[::2], words[1::2], strict=True)).get(held_key, 0)
            free = min(free, limit[0] - int(held))
    return free


def _read_numbers(*paths: Path) -> list[int]:
    """Nothing where a file is absent or says "max"."""
    try:
        return [int(word) for path in paths for word in path.read_text().split()]
    except (OSError, ValueError):
        return []

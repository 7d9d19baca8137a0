"""How a job ends when it is told to."""

from __future__ import annotations

import contextlib
import os
import signal
import stat
import sys
import threading
from collections.abc import Iterator

_SIGNALS = (signal.SIGINT, signal.SIGTERM)


@contextlib.contextmanager
def unwinding_on_signals() -> Iterator[None]:
    """Unwinding, unlike dying, removes a half-written output."""
    # A signal that the caller chose to ignore, as a shell does for a background job, stays so.
    heeded = [each for each in _SIGNALS if signal.getsignal(each) is not signal.SIG_IGN]
    previous = [signal.signal(each, _unwind) for each in heeded]
    try:
        yield
    finally:
        for each, handler in zip(heeded, previous, strict=True):
            signal.signal(each, handler)


@contextlib.contextmanager
def unwinding_on_termination() -> Iterator[None]:
    """For the library, which leaves a program's own handling of SIGTERM as it is."""
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGTERM) is not signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


@contextlib.contextmanager
def deferring_signals() -> Iterator[None]:
    """For a short step that could not be undone if it stopped halfway."""
    is_main = threading.current_thread() is threading.main_thread()
    heeded = [each for each in _SIGNALS if is_main and callable(signal.getsignal(each))]
    received: list[int] = []
    previous = [signal.signal(each, lambda number, _: received.append(number)) for each in heeded]
    try:
        yield
    finally:
        for each, handler in zip(heeded, previous, strict=True):
            signal.signal(each, handler)
        for number in received[:1]:
            signal.raise_signal(number)


def _unwind(number: int, _frame: object) -> None:
    # A second signal would cut the cleaning up short.
    for each in _SIGNALS:
        signal.signal(each, signal.SIG_IGN)
    with contextlib.suppress(OSError):
        _leave_files_to_an_heir()
    if number == signal.SIGINT:
        raise KeyboardInterrupt
    sys.exit(128 + number)


def _leave_files_to_an_heir() -> None:
    """Whoever closes gigabytes of temporary files last waits seconds for the disk to free them.

    A child that does nothing but outlive this process spares the user that wait.
    """
    parent_ended, _parent_alive = os.pipe()
    if os.fork() == 0:
        try:
            for each in _SIGNALS:
                signal.signal(each, signal.SIG_DFL)
            # Others may wait for the parent's pipes and sockets to close, as it waits for them.
            for descriptor in {*map(int, os.listdir("/dev/fd"))} - {parent_ended}:
                with contextlib.suppress(OSError):
                    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
                        os.close(descriptor)
            os.read(parent_ended, 1)
        finally:
            os._exit(0)

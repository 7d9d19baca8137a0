"""Reports progress: as log records always, and as bars where a person is watching."""

from __future__ import annotations

import contextlib
import logging
import sys
import threading
import time
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

logger = logging.getLogger("ooboost")

_SECONDS_BETWEEN_LINES = 5.0
_draws_bars: ContextVar[bool] = ContextVar("draws_bars", default=False)
# For a thread that no signal reaches. Once it is set, the next advance ends the work.
called_off: ContextVar[threading.Event | None] = ContextVar("called_off", default=None)


class _TerminalHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        tqdm.write(prefix + record.getMessage(), file=sys.stderr)


@contextlib.contextmanager
def showing_progress(verbose: bool) -> Iterator[None]:
    """While verbose, sends the log to standard error, with bars if that is a terminal."""
    if not verbose:
        yield
        return
    handler, level, propagate = _TerminalHandler(), logger.level, logger.propagate
    token = _draws_bars.set(sys.stderr.isatty())
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = propagate
        _draws_bars.reset(token)


class Progress(contextlib.AbstractContextManager["Progress"]):
    """One stage of a job, counted in rows or rounds."""

    def __init__(self, stage: str, unit: str, total: int | None, done: int = 0) -> None:
        self._stage, self._unit, self._total = stage, unit, total
        self._done = self._done_before = done
        self._note = ""
        self._started = self._last_line = time.monotonic()
        self._bar: Any = None
        if _draws_bars.get():
            from tqdm import tqdm

            self._bar = tqdm(
                desc=stage,
                total=total,
                initial=done,
                unit=f" {unit}",
                unit_scale=unit == "rows",
                leave=False,
                dynamic_ncols=True,
                miniters=1,
            )

    def advance(self, count: int, share: float | None = None, note: str = "") -> None:
        """`share` is how far along the stage is, where the total is not known."""
        if (event := called_off.get()) is not None and event.is_set():
            raise KeyboardInterrupt
        self._done += count
        self._note = note
        total = self._total or (round(self._done / share) if share else None)
        now = time.monotonic()
        if self._bar is not None:
            self._bar.total = total
            self._bar.set_postfix_str(note, refresh=False)
            self._bar.update(count)
        elif now - self._last_line >= _SECONDS_BETWEEN_LINES:
            self._last_line = now
            pace = (now - self._started) / (self._done - self._done_before)
            seconds_left = pace * ((total or 0) - self._done)
            self._log(f", about {seconds_left:.0f} s left" if total else "")

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()
        if error_type is None:
            self._log(f" in {time.monotonic() - self._started:.1f} s")

    def _log(self, timing: str) -> None:
        note = f"; {self._note}" if self._note else ""
        logger.info("%s: %s %s%s%s", self._stage, f"{self._done:,}", self._unit, timing, note)

"""An Optuna study, in memory or in a file that a later run picks up."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from typing import Any

from ooboost.errors import ParameterError, ResourceError, import_extra
from ooboost.files import check_output, locking
from ooboost.resources import writing_to

_NAME = "ooboost"
_JOURNAL_START = b'{"op_code"'


@contextlib.contextmanager
def opening_study(path: str | None, job: dict[str, Any]) -> Iterator[Any]:
    """It minimizes. A file's study must be of the same `job`."""
    optuna = import_extra("optuna", "tune")
    with contextlib.ExitStack() as opened:
        opened.callback(optuna.logging.set_verbosity, optuna.logging.get_verbosity())
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        storage = None if path is None else opened.enter_context(_opening_journal(optuna, path))
        pruner = optuna.pruners.PercentilePruner(60, n_startup_trials=5, n_min_trials=3)
        study = optuna.create_study(
            storage=storage, pruner=pruner, study_name=_NAME, load_if_exists=True
        )
        own = study.user_attrs.get("job", job)
        for name in (name for name in {**own, **job} if own.get(name) != job.get(name)):
            cause = "other data" if name == "rows" else f"{name}={own.get(name)!r}"
            raise ParameterError(
                f"The study {path} was made with {cause}. Remove it to start again, or choose "
                "another."
            )
        study.set_user_attr("job", job)
        yield study


@contextlib.contextmanager
def _opening_journal(optuna: Any, path: str) -> Iterator[Any]:
    target = check_output(path)

    def refuse() -> None:
        raise ResourceError(f"Another run is using the study {path}.")

    with locking(target, refuse, os.O_RDWR | os.O_CREAT):
        with writing_to(target), target.open("r+b") as file:
            if file.read(len(_JOURNAL_START)) not in (b"", _JOURNAL_START):
                raise ParameterError(f"{path} exists and is not a study, so it will not be used.")
            # A run that was killed may have left half a line.
            file.seek(0)
            file.truncate(file.read().rfind(b"\n") + 1)
        journal = optuna.storages.journal
        yield journal.JournalStorage(journal.JournalFileBackend(str(target), _Held()))


class _Held:
    """In the place of Optuna's lock, which would outlive a killed run."""

    def acquire(self) -> bool:
        return True

    def release(self) -> None:
        pass

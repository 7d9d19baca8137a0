"""Scores many files on a cluster, each to a file of its own."""

from __future__ import annotations

import dataclasses
import functools
import os
import shutil
from collections.abc import Callable, Sequence
from operator import methodcaller
from pathlib import Path

from ooboost.cluster.crew import hiring
from ooboost.cluster.workplace import Workplace
from ooboost.errors import ParameterError
from ooboost.files import PathLike, check_folder_of, drafting
from ooboost.params import Params
from ooboost.progress import Progress
from ooboost.readers.writers import output_format
from ooboost.resources import Resources, writing_to
from ooboost.store.roles import Table

# Takes a table, the file to write and its name, and what it may use. Gives the row count.
Write = Callable[[Table, Path, str, Resources], int]

_COMPRESSED = (".gz", ".zst", ".bz2")


class _Scribe:
    def __init__(self, workplace: Workplace) -> None:
        self.workplace = workplace
        self._counts: dict[Path, int] = {}

    def write(self, write: Write, table: Table, outputs: dict[str, Path]) -> int:
        """Asked again, after another worker was lost, it has nothing left to do."""
        for name, path in outputs.items():
            if path not in self._counts:
                own = dataclasses.replace(table, source=table.source.of_files({name}))
                with writing_to(path):
                    self._counts[path] = write(own, path, path.name, self.workplace.resources())
        return sum(self._counts.values())

    def close(self) -> None:
        self._counts.clear()


def output_names(files: Sequence[str], ending: str) -> list[str]:
    """Below the folder that the files share, so that partitions stay as they are."""
    paths = [os.path.abspath(each) for each in files]
    root = os.path.commonpath([os.path.dirname(each) for each in paths])
    while "=" in os.path.basename(root):
        root = os.path.dirname(root)
    whole = [os.path.relpath(each, root) for each in paths]
    stems = [os.path.splitext(each)[0] if each.endswith(_COMPRESSED) else each for each in whole]
    stems = [os.path.splitext(each)[0] for each in stems]
    folders = {str(parent) for each in whole for parent in Path(each).parents}
    is_clear = len({f"{each}.{ending}" for each in stems} - folders) == len(stems)
    return [f"{each}.{ending}" for each in (stems if is_clear else whole)]


def score_files(
    write: Callable[..., int],
    keep: list[str],
    table: Table,
    path: PathLike,
    params: Params,
    resources: Resources,
) -> int:
    """`write` takes the columns to keep, and then what a `Write` does.

    The folder appears whole or not at all."""
    source, folder = table.source, Path(path).expanduser().resolve()
    if not source.files:
        raise ParameterError(
            f"On a cluster, data must be files that the workers can read, and not {source.name}."
        )
    check_folder_of(folder)
    if folder.exists() and (folder.is_file() or any(folder.iterdir()) or folder == Path.cwd()):
        raise ParameterError(f"A cluster writes a new folder of scores, and {path} exists.")
    ending = (
        output_format(folder) if folder.name.lower().endswith((".csv", ".csv.gz")) else "parquet"
    )
    names = dict(zip(source.files, output_names(source.files, ending), strict=True))
    # A partition's column is in the folders' names, and readers refuse to find it twice.
    write = functools.partial(
        write, [key for key in keep if not all(f"/{key}=" in f"/{each}" for each in names.values())]
    )
    with hiring(params, resources, _Scribe) as crew, drafting(folder, Path.mkdir) as draft:
        with writing_to(folder):
            if folder.exists():
                shutil.copymode(folder, draft)
            for name in names.values():
                (draft / name).parent.mkdir(parents=True, exist_ok=True)
        shares = source.shares(len(crew), may_split_files=False)
        dealt = {at: list(each.files) for at, each in enumerate(shares) if each}
        # Files without rows are in no share.
        next(iter(dealt.values())).extend(names.keys() - {n for own in dealt.values() for n in own})
        steps = {
            at: methodcaller(
                "write",
                write,
                dataclasses.replace(table, data=None, source=source.of_files(set(own))),
                {name: draft / names[name] for name in own},
            )
            for at, own in dealt.items()
        }
        with Progress("Scoring", "rows", None) as progress:
            n_rows = sum(crew.surviving(functools.partial(crew.ask_each, steps), lambda: None))
            progress.advance(n_rows)
        with writing_to(folder):
            draft.rename(folder)
    return int(n_rows)

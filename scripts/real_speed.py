"""Times whole runs on real tables, from a file to a model, against the fastest peer."""

from __future__ import annotations

import functools
import itertools
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click
import numpy as np
from real_fits import FITS, ooboost_options, read
from real_tables import ALL_TASKS, Rows, Task, held_out_loss, read_table

_SECONDS_A_TABLE, _TURNS = 4, range(3, 10)
# A peer that is this much slower than another in the first turn is not run again.
_HOPELESS = 1.6


def split(source: Path, task: Task, folder: Path) -> tuple[str, str]:
    """Writes four fifths of the rows and the rest, with levels encoded as the peers need them."""
    frame, labels = read_table(source, task)
    units = frame["f0"].astype(int) if task.objective == "lambdarank" else np.arange(len(frame))
    is_held = np.random.default_rng(0).random(units.max() + 1)[units] < 0.2
    paths = str(folder / "train.parquet"), str(folder / "held.parquet")
    for path, rows in zip(paths, (~is_held, is_held), strict=True):
        frame.assign(y=labels)[rows].to_parquet(path, index=False)
    return paths


def loss_of(scores: Any, path: str, objective: str) -> float:
    return held_out_loss(objective, scores, Rows(*read(path, objective)))


def run_as_command(name: str, objective: str, path: str, valid: str | None) -> None:
    script = f"import real_fits; real_fits.FITS[{name!r}](*{(objective, path, valid)!r})"
    command = ["-c", script]
    if name == "ooboost":
        options = ooboost_options(objective, valid).items()
        command = ["-m", "ooboost", "train", path, "-o", f"{path}.oob"]
        command += [f"--{key.replace('_', '-')}={value}" for key, value in options]
    here = Path(__file__).parent
    subprocess.run([sys.executable, *command], cwd=here, check=True, capture_output=True)


def race(jobs: dict[str, Callable[[], Any]]) -> tuple[dict[str, float], dict[str, Any]]:
    """Median seconds and last results. Taking turns spreads the machine's noise over them all."""
    seconds: dict[str, list[float]] = {name: [] for name in jobs}
    results, began = {}, time.perf_counter()
    for turn in itertools.count(1):
        for name, job in jobs.items():
            time.sleep(0.02)  # The last library's threads go on spinning for a moment.
            started = time.perf_counter()
            results[name] = job()
            seconds[name].append(time.perf_counter() - started)
        bar = _HOPELESS * min(min(each) for name, each in seconds.items() if name != "ooboost")
        jobs = {n: job for n, job in jobs.items() if n == "ooboost" or min(seconds[n]) < bar}
        is_late = time.perf_counter() - began > _SECONDS_A_TABLE
        if turn >= _TURNS.start and (is_late or turn + 1 == _TURNS.stop):
            break
    return {name: statistics.median(each) for name, each in seconds.items()}, results


@click.command()
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--table", "tables", multiple=True, type=click.Choice(list(ALL_TASKS)))
@click.option("--peer", "peers", multiple=True, type=click.Choice(list(FITS)[1:]))
@click.option("--valid", is_flag=True, help="Measure the held-out rows after each round.")
@click.option("--command", is_flag=True, help="Time whole processes, imports included.")
def main(
    folder: Path, tables: Sequence[str], peers: Sequence[str], valid: bool, command: bool
) -> None:
    """Print a Markdown table. FOLDER holds the tables as NAME.parquet."""
    click.echo("| Table | Rows | ooboost, s | Fastest peer | Its s | Ratio | Loss against it |")
    click.echo("|---|--:|--:|---|--:|--:|--:|")
    names = ["ooboost", *(peers or list(FITS)[1:])]
    for index, table in enumerate(tables or ALL_TASKS):
        task = ALL_TASKS[table]
        with tempfile.TemporaryDirectory() as own:
            path, held = split(folder / f"{table}.parquet", task, Path(own))
            arguments = (task.objective, path, held if valid else None)
            fits = {n: functools.partial(run_as_command, n) if command else FITS[n] for n in names}
            for fit in fits.values() if index == 0 else ():
                fit(task.objective, held, None)  # This loads its code.
            seconds, models = race({n: functools.partial(fits[n], *arguments) for n in names})
            fastest, difference = min(names[1:], key=seconds.__getitem__), ""
            if not command:
                losses = [
                    loss_of(models[n](held), held, task.objective) for n in (names[0], fastest)
                ]
                difference = f"{losses[0] / losses[1] - 1:+.2%}"
            ours, theirs = seconds["ooboost"], seconds[fastest]
            n_rows = sum(len(read(each, task.objective)[1]) for each in (path, held))
        click.echo(
            f"| {table} | {n_rows:,} | {ours:.3f} | {fastest} | {theirs:.3f} | "
            f"{theirs / ours:.2f}x | {difference} |"
        )


if __name__ == "__main__":
    main()

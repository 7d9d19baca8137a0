"""Times trees on rows that do not fit in memory, against XGBoost's external memory."""

from __future__ import annotations

import contextlib
import multiprocessing
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import click
import psutil
from benchmark import table_file
from contenders import Case, matrix_of, ooboost_options, xgboost_params
from page_cache import disk_speed, evicting

# The depth and the leaves.
POLICIES = {"depth 8": (8, 0), "255 leaves": (0, 255)}

# It is given the data, a folder for its files, its budget, and what to call after each round.
Trainer = Callable[[Case, Path, str, Callable[[], None]], None]


class Pace(NamedTuple):
    seconds: float
    bytes_read: float
    bytes_written: float
    peak_mib: float
    is_cut_short: bool


def train_ooboost(case: Case, folder: Path, memory: str, end_round: Callable[[], None]) -> None:
    import ooboost
    from ooboost.resources import OWNS_PROCESS

    OWNS_PROCESS.set(True)  # As on the command line, the budget is for the whole process.
    options = ooboost_options(case) | {"memory": memory, "work_dir": folder}
    ooboost.train(case.path, "target", callbacks=[lambda _: end_round()], **options)


def train_xgboost(case: Case, folder: Path, memory: str, end_round: Callable[[], None]) -> None:
    """It has no budget. Its first round is a stump, which only gets it going."""
    import pyarrow.parquet as pq
    import xgboost

    class RowGroups(xgboost.DataIter):
        file, position = pq.ParquetFile(case.path), 0

        def next(self, take: Callable[..., None]) -> bool:
            if self.position == self.file.num_row_groups:
                return False
            matrix, labels = matrix_of(self.file.read_row_group(self.position))
            take(data=matrix, label=labels)
            self.position += 1
            return True

        def reset(self) -> None:
            self.position = 0

    params, groups = xgboost_params(case), RowGroups(cache_prefix=str(folder / "cache"))
    rows = xgboost.ExtMemQuantileDMatrix(groups, max_bin=params["max_bin"], nthread=case.n_threads)
    model = xgboost.Booster(params, [rows])
    for index in range(case.n_trees):
        model.set_param(params if index else {"max_depth": 1})
        model.update(rows, index)
        end_round()


TRAINERS: dict[str, Trainer] = {"ooboost": train_ooboost, "xgboost": train_xgboost}


def report_rounds(trainer: Trainer, case: Case, folder: Path, memory: str, pipe: Any) -> None:
    def end_round() -> None:
        pipe.send(None)
        pipe.recv()

    trainer(case, folder, memory, end_round)


def time_trees(
    trainer: Trainer, case: Case, folder: Path, memory: str, is_cold: bool, patience: float
) -> Pace:
    """The median over the trees after the first. A tree that outlasts the patience ends the run."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    with tempfile.TemporaryDirectory(dir=folder) as own, contextlib.ExitStack() as stack:
        child = context.Process(
            target=report_rounds, args=(trainer, case, Path(own), memory, theirs)
        )
        child.start()
        theirs.close()
        stack.callback(child.join)
        stack.callback(child.kill)
        ours.recv()
        process, rounds, is_cut_short = psutil.Process(child.pid), [], False
        if is_cold:
            stack.enter_context(evicting(process.pid, Path(own)))
            time.sleep(1)
        while len(rounds) + 1 < case.n_trees and not is_cut_short:
            started, before = time.perf_counter(), process.io_counters()
            ours.send(None)
            is_cut_short = not ours.poll(patience) or ours.recv() is not None
            seconds, after = time.perf_counter() - started, process.io_counters()
            moved = (after.read_bytes - before.read_bytes, after.write_bytes - before.write_bytes)
            rounds.append((seconds, *moved))
        peak = int(Path(f"/proc/{child.pid}/status").read_text().split("VmHWM:")[1].split()[0])
    return Pace(*map(statistics.median, zip(*rounds, strict=True)), peak / 1024, is_cut_short)


@click.command()
@click.option("--rows", "sizes", multiple=True, default=[40_000_000], show_default=True)
@click.option("--policy", "policies", multiple=True, type=click.Choice(list(POLICIES)))
@click.option("--only", multiple=True, type=click.Choice(list(TRAINERS)))
@click.option("--memory", default="512MB", show_default=True)
@click.option("--trees", default=3, show_default=True, help="The median is reported.")
@click.option("--patience", default=150, show_default=True, help="Seconds to wait for one tree.")
@click.option("--warm", is_flag=True, help="Leave the page cache alone.")
@click.option("--folder", default=".benchmark", type=click.Path(path_type=Path), show_default=True)
def main(
    sizes: Sequence[int],
    policies: Sequence[str],
    only: Sequence[str],
    memory: str,
    trees: int,
    patience: float,
    warm: bool,
    folder: Path,
) -> None:
    """Print a Markdown table for the dense shape. Bytes are those of one tree."""
    click.echo("| Rows | Trees | Library | A tree, s | Read, GB | Written, GB | Peak RSS, MiB |")
    click.echo("|--:|---|---|--:|--:|--:|--:|")
    for n_rows in sizes:
        path = table_file(folder, "dense", n_rows, 0)
        for policy in policies or POLICIES:
            case = Case(path, trees + 1, len(psutil.Process().cpu_affinity()), *POLICIES[policy])
            for name in only or TRAINERS:
                pace = time_trees(TRAINERS[name], case, folder, memory, not warm, patience)
                over = "over " * pace.is_cut_short
                click.echo(
                    f"| {n_rows:,} | {policy} | {name} | {over}{pace.seconds:.2f} | "
                    f"{over}{pace.bytes_read / 1e9:.1f} | {pace.bytes_written / 1e9:.1f} | "
                    f"{pace.peak_mib:.0f} |"
                )
    speed = max(disk_speed(path) for _ in range(2))
    click.echo(f"\nThe disk reads {speed / 1e9:.1f} GB a second.")


if __name__ == "__main__":
    main()

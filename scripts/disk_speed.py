"""Times trees on rows that do not fit in memory, against XGBoost's external memory."""

from __future__ import annotations

import contextlib
import functools
import multiprocessing
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import click
import psutil
from benchmark import HELD_OUT_ROWS, table_file
from contenders import Case, matrix_of, ooboost_options, read_matrix, xgboost_params
from page_cache import disk_speed, evicting

# The depth and the leaves.
POLICIES = {"depth 8": (8, 0), "255 leaves": (0, 255)}

# It is given the data, a folder for its files, its budget, and what to call after each round. It
# returns what scores a file.
Predict = Callable[[Path], Any]
Trainer = Callable[[Case, Path, str, Callable[[], None]], Predict]


class Pace(NamedTuple):
    seconds: float
    bytes_read: float
    bytes_written: float
    peak_mib: float
    # None where a tree was cut short.
    logloss: float | None


def train_ooboost(
    case: Case, folder: Path, memory: str, end_round: Callable[[], None], **sampling: Any
) -> Predict:
    import ooboost
    from ooboost.resources import OWNS_PROCESS

    OWNS_PROCESS.set(True)  # As on the command line, the budget is for the whole process.
    options = ooboost_options(case) | {"memory": memory, "work_dir": folder, **sampling}
    model = ooboost.train(case.path, "target", callbacks=[lambda _: end_round()], **options)
    return functools.partial(model.predict, memory="4GB")


def train_xgboost(case: Case, folder: Path, memory: str, end_round: Callable[[], None]) -> Predict:
    """It has no budget."""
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
        model.update(rows, index)
        end_round()
    return lambda path: model.inplace_predict(read_matrix(path)[0])


TRAINERS: dict[str, Trainer] = {
    "ooboost": train_ooboost,
    "ooboost-10%": functools.partial(train_ooboost, subsample=0.1),
    "xgboost": train_xgboost,
}


def report_rounds(trainer: Trainer, case: Case, folder: Path, memory: str, pipe: Any) -> None:
    def end_round() -> None:
        pipe.send(None)
        pipe.recv()

    predict, held_out = trainer(case, folder, memory, end_round), pipe.recv()
    from sklearn.metrics import log_loss

    pipe.send(log_loss(read_matrix(held_out)[1], predict(held_out).astype(float)))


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
        loss = None
        if not is_cut_short:
            ours.send(None)
            ours.send(table_file(folder, "dense", HELD_OUT_ROWS, 1))
            loss = ours.recv()
    return Pace(*map(statistics.median, zip(*rounds, strict=True)), peak / 1024, loss)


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
    click.echo("| Rows | Trees | Library | A tree, s | Read, GB | Written, GB | RSS, MiB | Loss |")
    click.echo("|--:|---|---|--:|--:|--:|--:|--:|")
    for n_rows in sizes:
        path = table_file(folder, "dense", n_rows, 0)
        for policy in policies or POLICIES:
            case = Case(path, trees + 1, len(psutil.Process().cpu_affinity()), *POLICIES[policy])
            for name in only or TRAINERS:
                pace = time_trees(TRAINERS[name], case, folder, memory, not warm, patience)
                over, loss = ("", f"{pace.logloss:.5f}") if pace.logloss else ("over ", "")
                click.echo(
                    f"| {n_rows:,} | {policy} | {name} | {over}{pace.seconds:.2f} | "
                    f"{over}{pace.bytes_read / 1e9:.1f} | {pace.bytes_written / 1e9:.1f} | "
                    f"{pace.peak_mib:.0f} | {loss} |"
                )
    speed = max(disk_speed(path) for _ in range(2))
    click.echo(f"\nThe disk reads {speed / 1e9:.1f} GB a second.")


if __name__ == "__main__":
    main()

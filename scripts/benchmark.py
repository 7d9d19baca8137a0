"""Times ooboost against XGBoost, LightGBM and CatBoost, each run in a process of its own."""

from __future__ import annotations

import multiprocessing
import os
import statistics
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import click
import generate
from contenders import CONTENDERS, Case, read_matrix

# The table, its rows, the depth and the leaves.
SHAPES = {
    "claims": ("claims", 595_212, 6, 0),
    "dense": ("dense", 4_000_000, 8, 0),
    "wide": ("wide", 1_000_000, 6, 0),
    "dense-255-leaves": ("dense", 4_000_000, 0, 255),
    "wide-2m": ("wide", 2_000_000, 6, 0),
    "sparse": ("sparse", 1_000_000, 6, 0),
    "sparse-63-leaves": ("sparse", 1_000_000, 0, 63),
}
HELD_OUT_ROWS = 300_000


class Result(NamedTuple):
    seconds_to_bins: float
    ms_a_tree: float
    peak_mib: float
    logloss: float
    auc: float


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def run(contender: str, case: Case, held_out: Path) -> Result:
    fit = CONTENDERS[contender](case)
    # Unlike ru_maxrss, this mark is not inherited from the parent process.
    peak_kib = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
    from sklearn.metrics import log_loss, roc_auc_score

    matrix, labels = read_matrix(held_out)
    scores = fit.predict(matrix).astype(float)
    return Result(
        fit.binned - fit.started,
        1000 * (fit.finished - fit.binned) / case.n_trees,
        peak_kib / 1024,
        log_loss(labels, scores),
        roc_auc_score(labels, scores),
    )


def spin() -> None:
    while True:
        pass


def table_file(folder: Path, table: str, n_rows: int, seed: int) -> Path:
    path = folder / f"{table}-{n_rows}-{seed}.{'npz' if table == 'sparse' else 'parquet'}"
    if not path.exists():
        in_new_process(generate.write, table, n_rows, path, seed)
    return path


def report(shape: str, results: dict[str, Result]) -> None:
    for name, each in results.items():
        click.echo(
            f"| {shape} | {name} | {each.seconds_to_bins:.2f} | {each.ms_a_tree:.1f} | "
            f"{each.peak_mib:.0f} | {each.logloss:.5f} | {each.auc:.4f} |"
        )
    peers = [each for name, each in results.items() if name != "ooboost"]
    if peers and (ours := results.get("ooboost")):
        best = Result(*map(min, zip(*peers, strict=True)))
        fastest = min(peers, key=lambda each: each.ms_a_tree)
        click.echo(
            f"| {shape} | **ratio or difference** | "
            f"**{best.seconds_to_bins / ours.seconds_to_bins:.1f}x** | "
            f"**{best.ms_a_tree / ours.ms_a_tree:.1f}x** | {best.peak_mib / ours.peak_mib:.1f}x | "
            f"{ours.logloss - fastest.logloss:+.5f} | {ours.auc - fastest.auc:+.4f} |"
        )


@click.command()
@click.option(
    "--shape", "shapes", multiple=True, type=click.Choice(list(SHAPES)), default=list(SHAPES)
)
@click.option(
    "--only", multiple=True, type=click.Choice(list(CONTENDERS)), default=list(CONTENDERS)
)
@click.option("--trees", default=30, show_default=True)
@click.option("--repeats", default=3, show_default=True, help="The median is reported.")
@click.option("--scale", default=1.0, show_default=True, help="A factor on the row counts.")
@click.option("--threads", default=len(os.sched_getaffinity(0)), show_default=True)
@click.option("--busy", default=0, help="Run beside this many processes that only spin.")
@click.option("--folder", default=".benchmark", type=click.Path(path_type=Path), show_default=True)
def main(
    shapes: Sequence[str],
    only: Sequence[str],
    trees: int,
    repeats: int,
    scale: float,
    threads: int,
    busy: int,
    folder: Path,
) -> None:
    """Print time to bins, time a tree, peak memory and held-out loss, as a Markdown table."""
    click.echo("| Shape | Library | To bins, s | A tree, ms | Peak RSS, MiB | Log loss | AUC |")
    click.echo("|---|---|--:|--:|--:|--:|--:|")
    for _ in range(busy):
        multiprocessing.Process(target=spin, daemon=True).start()
    for shape in shapes:
        table, n_rows, depth, leaves = SHAPES[shape]
        case = Case(
            table_file(folder, table, int(scale * n_rows), 0), trees, threads, depth, leaves
        )
        held_out = table_file(folder, table, int(min(scale, 1) * HELD_OUT_ROWS), 1)
        # CatBoost takes over 15 GB for the sparse table.
        names = [name for name in only if (name, table) != ("catboost", "sparse")]
        # Taking turns spreads the machine's noise over all the libraries.
        turns = [
            [in_new_process(run, name, case, held_out) for name in names] for _ in range(repeats)
        ]
        medians = [
            Result(*map(statistics.median, zip(*runs, strict=True)))
            for runs in zip(*turns, strict=True)
        ]
        report(shape, dict(zip(names, medians, strict=True)))


if __name__ == "__main__":
    main()

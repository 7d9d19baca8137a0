"""Times a tree on two one-thread workers against one two-thread process, and counts what is sent.

It starts a local cluster, so run it where only loopback can be reached.
"""

from __future__ import annotations

import statistics
import time
from pathlib import Path
from typing import Any, NamedTuple

import click
import generate
import psutil

import ooboost
from ooboost.cluster.crew import Crew

_SHAPES = {
    "depth 6": {"max_depth": 6},
    "depth 8": {"max_depth": 8},
    "255 leaves": {"grow_policy": "leafwise", "max_leaves": 255},
}


class Run(NamedTuple):
    to_first_tree: float
    seconds: float
    round_trips: float
    n_bytes: float
    forest: bytes


def measure(path: Path, **options: Any) -> Run:
    """Means for a tree, after the first. Bytes are all that crossed loopback, headers included."""
    marks, n_calls, answer = [], 0, Crew._answer

    def counted(*arguments: Any) -> Any:
        nonlocal n_calls
        n_calls += 1
        return answer(*arguments)

    def mark(_: ooboost.Round) -> None:
        marks.append((time.perf_counter(), n_calls, psutil.net_io_counters(True)["lo"].bytes_sent))

    Crew._answer, started = counted, time.perf_counter()
    try:
        model = ooboost.train(path, "target", callbacks=mark, **options)
    finally:
        Crew._answer = answer
    means = (
        (last - first) / (len(marks) - 1) for first, last in zip(marks[0], marks[-1], strict=True)
    )
    return Run(marks[0][0] - started, *means, model.ensemble.forest.values.tobytes())


@click.command(help=__doc__)
@click.option("--rows", default=20_000_000)
@click.option("--rounds", default=12)
@click.option("--repeats", default=5)
@click.option("--shape", "shapes", multiple=True, type=click.Choice(_SHAPES), default=list(_SHAPES))
@click.option("--folder", type=Path, default=".benchmark")
def main(rows: int, rounds: int, repeats: int, shapes: list[str], folder: Path) -> None:
    if not (path := folder / f"dense-{rows}.parquet").exists():
        generate.write("dense", rows, path)
    print(
        "| Tree | One process, ms | Two workers, ms | Ratio | Each run's | Round trips "
        "| MB a worker | To the first tree, s |\n|---|--:|--:|--:|---|--:|--:|---|"
    )
    for shape in shapes:
        options = {"n_estimators": rounds, **_SHAPES[shape]}
        pairs = [
            (
                measure(path, n_threads=2, **options),
                measure(path, workers=2, n_threads=1, **options),
            )
            for _ in range(repeats)
        ]
        assert len({run.forest for pair in pairs for run in pair}) == 1
        alone, shared = (
            Run(*map(statistics.median, list(zip(*runs, strict=True))[:-1]), b"")
            for runs in zip(*pairs, strict=True)
        )
        # The host's speed drifts, so each run is compared with the one just before it.
        ratios = [second.seconds / first.seconds for first, second in pairs]
        listed = ", ".join(f"{each:.2f}" for each in ratios)
        print(
            f"| {shape} | {1000 * alone.seconds:.0f} | {1000 * shared.seconds:.0f} "
            f"| {statistics.median(ratios):.2f}x | {listed} | {shared.round_trips:.0f} "
            f"| {shared.n_bytes / 2 / 2**20:.1f} "
            f"| {alone.to_first_tree:.0f} and {shared.to_first_tree:.0f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()

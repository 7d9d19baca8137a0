"""Times sampled training to the held-out loss that training on all rows reaches."""

from __future__ import annotations

import bisect
import statistics
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
import numpy as np
import pyarrow.parquet as pq
from benchmark import HELD_OUT_ROWS, table_file

import ooboost


def fit(store: ooboost.Store, rounds: int, **sampling: Any) -> tuple[ooboost.Model, list[float]]:
    """The model, and the seconds that had passed after each round."""
    times, options = [time.perf_counter()], {"learning_rate": 0.3, "max_depth": 8, **sampling}
    stopwatch = [lambda _: times.append(time.perf_counter())]
    model = ooboost.train(store, n_estimators=rounds, callbacks=stopwatch, **options)
    return model, [each - times[0] for each in times[1:]]


@click.command()
@click.option("--rows", default=4_000_000, show_default=True)
@click.option("--share", "shares", multiple=True, default=[0.1, 0.3, 0.5], show_default=True)
@click.option("--rounds", default=40, show_default=True, help="Sampled runs get half as many more.")
@click.option("--folder", default=".benchmark", type=click.Path(path_type=Path), show_default=True)
def main(rows: int, shares: Sequence[float], rounds: int, folder: Path) -> None:
    """Print a Markdown table for the dense shape, with trees of depth 8."""
    click.echo(f"| Rows | Sample | A tree, ms | Loss after {rounds} | To the first row's loss, s |")
    click.echo("|--:|---|--:|--:|--:|")
    held_out = pq.read_table(table_file(folder, "dense", HELD_OUT_ROWS, 1))
    cases = [(share, method) for share in shares for method in ("uniform", "gradient")]
    with tempfile.TemporaryDirectory(dir=folder) as own:
        store = ooboost.prepare(table_file(folder, "dense", rows, 0), Path(own) / "store", "target")
        goal = None
        for share, method in [(1.0, "uniform"), *cases]:
            length = rounds if goal is None else rounds * 3 // 2
            model, seconds = fit(store, length, subsample=share, sampling_method=method)

            def loss_after(n_rounds: int, model: ooboost.Model = model) -> float:
                return model.evaluate(held_out, n_rounds=n_rounds)["logloss"]

            goal = goal or loss_after(rounds)
            index = bisect.bisect_left(range(1, length + 1), -goal, key=lambda n: -loss_after(n))
            reached = f"{seconds[index]:.1f}" if index < length else f"not in {length} rounds"
            click.echo(
                f"| {rows:,} | {'all' if share == 1 else f'{share:.0%} {method}'} | "
                f"{1000 * statistics.median(np.diff(seconds)):.0f} | {loss_after(rounds):.5f} | "
                f"{reached} |"
            )


if __name__ == "__main__":
    main()

"""Times what it costs to continue a model, and to keep a checkpoint."""

from __future__ import annotations

import shutil
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import click
from benchmark import table_file

import ooboost


def medians(jobs: dict[str, Callable[[], object]], repeats: int) -> dict[str, float]:
    """Taking turns spreads the machine's noise over all the jobs."""
    seconds: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(repeats):
        for name, job in jobs.items():
            started = time.perf_counter()
            job()
            seconds[name].append(time.perf_counter() - started)
    return {name: statistics.median(each) for name, each in seconds.items()}


def report(seconds: dict[str, float]) -> None:
    first = next(iter(seconds.values()))
    for name, own in seconds.items():
        click.echo(f"| {name} | {own:.2f} | {own / first:.3f} |")


@click.command()
@click.option("--rows", default=1_000_000, show_default=True)
@click.option("--repeats", default=5, show_default=True, help="The median is reported.")
@click.option("--folder", default=".benchmark", type=click.Path(path_type=Path), show_default=True)
def main(rows: int, repeats: int, folder: Path) -> None:
    """Print a Markdown table. Each ratio is to the first job of its group."""
    same, other = (table_file(folder, "dense", rows, seed) for seed in (0, 1))
    with tempfile.TemporaryDirectory(dir=folder) as own:
        data = {"the same file": same, "another file": other}
        for name, path in list(data.items()):
            data[f"a store of {name}"] = ooboost.prepare(path, Path(own, name), "target").path
        model, saved = ooboost.train(same, "target", n_estimators=500), Path(own, "checkpoint")

        def one_round(data: object, **options: object) -> Callable[[], object]:
            return lambda: ooboost.train(data, "target", n_estimators=1, **options)

        def with_checkpoint() -> None:
            ooboost.train(same, "target", n_estimators=500, checkpoint=saved)
            shutil.rmtree(saved)

        click.echo("| Job | Seconds | Ratio |\n|---|--:|--:|")
        jobs = {
            f"Add a round on {name}": one_round(each, init_model=model)
            for name, each in data.items()
        }
        jobs["A first round on the same file"] = one_round(same)
        report(medians({"Score with 500 trees": lambda: model.predict(same), **jobs}, repeats))
        plain = {"Train 500 trees": lambda: ooboost.train(same, "target", n_estimators=500)}
        report(medians({**plain, "The same with a checkpoint": with_checkpoint}, repeats))


if __name__ == "__main__":
    main()

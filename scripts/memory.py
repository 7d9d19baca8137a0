"""Measures the peak resident memory of `ooboost train` and `ooboost predict` on large files."""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import click

# Each file's name, rows and options to generate.py.
FILES = (
    ("dense-10m.parquet", 10_000_000, ()),
    ("dense-40m.parquet", 40_000_000, ()),
    ("dense-40m-one-group.parquet", 40_000_000, ("--one-group",)),
    ("dense-10m.csv", 10_000_000, ()),
    ("dense-20m.parquet", 20_000_000, ()),
    ("claims-20m.parquet", 20_000_000, ("--with-id",)),
)


def measure(*arguments: object) -> float:
    """Peak MiB. A child's peak starts at its parent's, so this process stays small."""
    command = [sys.executable, "-m", "ooboost", *map(str, arguments), "--quiet"]
    silent = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
    _, status, usage = os.wait4(
        os.posix_spawn(sys.executable, command, os.environ, file_actions=silent), 0
    )
    if status:
        raise click.ClickException(f"This failed: {' '.join(command)}")
    return usage.ru_maxrss / 1024


@click.command()
@click.option("--memory", default="512MB", show_default=True)
@click.option("--trees", default=3, show_default=True)
@click.option("--folder", default=".benchmark", type=click.Path(path_type=Path), show_default=True)
@click.option("--file", "names", multiple=True, type=click.Choice([each[0] for each in FILES]))
def main(memory: str, trees: int, folder: Path, names: Sequence[str]) -> None:
    """Print a Markdown table. The files take 17 GB of disk, and making them 10 GB of memory."""
    model, scores = folder / "memory.oob", folder / "scores.parquet"
    click.echo("| File | Size, GB | Job | Peak RSS, MiB |\n|---|--:|---|--:|")
    for name, n_rows, options in FILES:
        if names and name not in names:
            continue
        path = folder / name
        if not path.exists():
            generate = Path(__file__).with_name("generate.py")
            subprocess.run(
                [sys.executable, generate, name.partition("-")[0], str(n_rows), path, *options],
                check=True,
            )
        train = ("train", path, "--target", "target", "-o", model, "--n-estimators", trees)
        jobs = {
            "train, depth 8": (*train, "--max-depth", 8),
            "train, 255 leaves": (*train, "--grow-policy", "leafwise", "--max-leaves", 255),
            "predict": ("predict", model, path, "-o", scores),
        }
        if name == "dense-20m.parquet":
            jobs = {
                "train, exact": (*train, "--tree-method", "exact"),
                "train, a forest of depth 14": (
                    *train,
                    "--booster",
                    "forest",
                    "--max-depth",
                    14,
                    "--n-estimators",
                    1,
                ),
            }
        elif name == "dense-10m.parquet":
            jobs["cv, 5 folds"] = ("cv", *train[1:], "--scores", scores)
            jobs["select, one shuffle"] = ("select", *train[1:], "--n-shuffles", 1)
            jobs["contributions"] = (*jobs["predict"], "--output", "contributions")
            jobs["explain"] = ("explain", model, path, "-o", folder / "report.html")
        elif name == "claims-20m.parquet":
            jobs = {"train, with an id as levels": (*train, "--categorical", "id")}
        for job, arguments in jobs.items():
            peak = measure(*arguments, "--memory", memory)
            size = path.stat().st_size / 1e9
            click.echo(f"| {name} | {size:.1f} | {job} | {peak:.0f} |")


if __name__ == "__main__":
    main()

"""Times contributions against XGBoost's, and cross-validation against one fit."""

from __future__ import annotations

import functools
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
import generate
import numpy as np
import xgboost
from continuing import medians

import ooboost

# The table, the depth, the trees and the rows to explain.
EXPLAINED = (
    ("dense", 6, 200, 5000),
    ("dense", 10, 50, 1000),
    ("claims", 6, 200, 5000),
    ("wide", 4, 300, 5000),
)
# The table, its rows, the depth and the rounds.
VALIDATED = (("dense", 10_000, 6, 200), ("claims", 595_212, 6, 50), ("dense", 2_000_000, 8, 10))


def columns_of(shape: str, n_rows: int) -> tuple[Any, Any]:
    columns = generate.SHAPES[shape](n_rows, np.random.default_rng(0))
    labels = columns.pop("target")
    return np.column_stack(list(columns.values())), labels


def report(cells: list[Any], jobs: dict[str, Callable[[], Any]], repeats: int) -> None:
    first, second = medians(jobs, repeats).values()
    click.echo(
        f"| {' | '.join(map(str, cells))} | {first:.3f} | {second:.3f} | {second / first:.1f}x |"
    )


@click.command()
@click.option("--repeats", default=3, show_default=True, help="The median is reported.")
def main(repeats: int) -> None:
    """Print two Markdown tables."""
    click.echo(
        "| Table | Trees | Rows | ooboost, s | XGBoost, s | Ratio |\n|---|---|--:|--:|--:|--:|"
    )
    for shape, depth, n_trees, n_rows in EXPLAINED:
        matrix, labels = columns_of(shape, 50_000)
        ours = ooboost.train(matrix, labels, n_estimators=n_trees, max_depth=depth)
        params = {"objective": "binary:logistic", "eta": 0.1, "max_depth": depth}
        theirs = xgboost.train(params, xgboost.DMatrix(matrix, labels), n_trees)
        jobs = {
            "ours": functools.partial(ours.predict, matrix[:n_rows], "contributions"),
            "theirs": functools.partial(
                theirs.predict, xgboost.DMatrix(matrix[:n_rows]), pred_contribs=True
            ),
        }
        report([shape, f"{n_trees} of depth {depth}", f"{n_rows:,}"], jobs, repeats)

    click.echo(
        "\n| Table | Trees | Rows | One fit, s | Five folds, s | Ratio |\n|---|---|--:|--:|--:|--:|"
    )
    for shape, n_rows, depth, n_trees in VALIDATED:
        matrix, labels = columns_of(shape, n_rows)
        with tempfile.TemporaryDirectory() as folder:
            store = ooboost.prepare(matrix, Path(folder, "store"), labels)
            jobs = {
                job.__name__: functools.partial(job, store, n_estimators=n_trees, max_depth=depth)
                for job in (ooboost.train, ooboost.cv)
            }
            report([shape, f"{n_trees} of depth {depth}", f"{n_rows:,}"], jobs, repeats)


if __name__ == "__main__":
    main()

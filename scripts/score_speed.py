"""Times scoring an array in memory, with each library's own model of the same size."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import click
import generate
import lightgbm
import numpy as np
import xgboost
from continuing import medians

import ooboost

# The table, the depth, the leaves and the trees.
CASES = (("dense", 6, 0, 100), ("dense", 6, 0, 500), ("dense", 0, 255, 100), ("claims", 6, 0, 100))


def scorers(
    matrix: Any, labels: Any, depth: int, leaves: int, n_trees: int
) -> dict[str, Callable[[Any], Any]]:
    size = {"max_depth": depth, "max_leaves": leaves}
    policies = ("leafwise", "lossguide") if leaves else ("depthwise", "depthwise")
    ours = ooboost.train(matrix, labels, n_estimators=n_trees, grow_policy=policies[0], **size)
    params = {"objective": "binary:logistic", "eta": 0.1, "grow_policy": policies[1], **size}
    first = xgboost.train(params, xgboost.DMatrix(matrix, labels), n_trees)
    params = {
        "objective": "binary",
        "max_depth": depth,
        "num_leaves": leaves or 2**depth,
        "verbose": -1,
    }
    second = lightgbm.train(params, lightgbm.Dataset(matrix, labels), n_trees)
    return {"ooboost": ours.predict, "XGBoost": first.inplace_predict, "LightGBM": second.predict}


@click.command()
@click.option("--rows", default=150_000, show_default=True)
@click.option("--repeats", default=3, show_default=True, help="The median is reported.")
def main(rows: int, repeats: int) -> None:
    """Print a Markdown table. The models are trained on 50,000 of the rows."""
    click.echo("| Table | Trees | ooboost, s | XGBoost, s | LightGBM, s | Ratio |")
    click.echo("|---|---|--:|--:|--:|--:|")
    for shape, depth, leaves, n_trees in CASES:
        columns = generate.SHAPES[shape](rows, np.random.default_rng(0))
        labels, matrix = columns.pop("target"), np.column_stack(list(columns.values()))
        trained = scorers(matrix[:50_000], labels[:50_000], depth, leaves, n_trees)
        jobs = {name: functools.partial(score, matrix) for name, score in trained.items()}
        ours, *theirs = medians(jobs, repeats).values()
        trees = f"{n_trees} of " + (f"{leaves} leaves" if leaves else f"depth {depth}")
        times = " | ".join(f"{each:.3f}" for each in (ours, *theirs))
        click.echo(f"| {shape} | {trees} | {times} | {min(theirs) / ours:.1f}x |")


if __name__ == "__main__":
    main()

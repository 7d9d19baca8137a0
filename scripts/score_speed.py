"""Times scoring an array in memory, with each library's own model of the same size."""

from __future__ import annotations

import functools
import timeit
from collections.abc import Callable
from typing import Any

import click
import generate
import lightgbm
import numpy as np
import pandas as pd
import xgboost
from continuing import medians

import ooboost

# The table, the depth, the leaves and the trees.
CASES = (("dense", 6, 0, 100), ("dense", 6, 0, 500), ("dense", 0, 255, 500), ("claims", 6, 0, 500))
_CALLS = 200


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
@click.option("--repeats", default=5, show_default=True, help="The median is reported.")
def main(rows: int, repeats: int) -> None:
    """Print a Markdown table. The models are trained on 50,000 of the rows."""
    click.echo("| Table | Trees | Rows | ooboost, ms | XGBoost, ms | LightGBM, ms | Ratio |")
    click.echo("|---|---|---|--:|--:|--:|--:|")
    for shape, depth, leaves, n_trees in CASES:
        columns = generate.SHAPES[shape](rows, np.random.default_rng(0))
        labels, matrix = columns.pop("target"), np.column_stack(list(columns.values()))
        trained = scorers(matrix[:50_000], labels[:50_000], depth, leaves, n_trees)
        trees = f"{n_trees} of " + (f"{leaves} leaves" if leaves else f"depth {depth}")
        inputs = {f"{rows:,}": matrix}
        if (shape, n_trees) == ("dense", 500):
            names = [f"f{index}" for index in range(matrix.shape[1])]
            inputs |= {"1": matrix[:1], "1, in a frame": pd.DataFrame(matrix[:1], columns=names)}
        for label, data in inputs.items():
            calls = _CALLS if len(data) == 1 else 1
            jobs = {
                name: functools.partial(timeit.timeit, functools.partial(score, data), number=calls)
                for name, score in trained.items()
            }
            ours, *theirs = medians(jobs, repeats).values()
            times = " | ".join(f"{1000 * each / calls:.4g}" for each in (ours, *theirs))
            click.echo(f"| {shape} | {trees} | {label} | {times} | {min(theirs) / ours:.1f}x |")


if __name__ == "__main__":
    main()

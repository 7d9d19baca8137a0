"""Compares held-out loss with LightGBM's on real tables, with matching parameters."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
import lightgbm
import pandas as pd
from real_fits import ROUNDS, lightgbm_params, ooboost_options
from real_tables import TASKS, Rows, Task, held_out_loss, read_table
from sklearn.model_selection import KFold

import ooboost


def fit_ooboost(frame: pd.DataFrame, labels: Any, objective: str) -> Any:
    return ooboost.train(frame, **ooboost_options(objective, None) | {"target": labels})


def fit_lightgbm(frame: pd.DataFrame, labels: Any, objective: str) -> Any:
    rows = lightgbm.Dataset(frame, labels)
    return lightgbm.train(lightgbm_params(objective, labels), rows, ROUNDS)


def compare(path: Path, task: Task, n_folds: int) -> list[float]:
    """The mean held-out loss: ooboost's, and then LightGBM's."""
    frame, labels = read_table(path, task)
    folds = list(KFold(5, shuffle=True, random_state=0).split(frame))[:n_folds]

    def loss_of(fit: Any, fitted: Any, held: Any) -> float:
        model = fit(frame.iloc[fitted], labels[fitted], task.objective)
        rows = Rows(frame, labels).take(held)
        return held_out_loss(task.objective, model.predict(rows.frame), rows)

    return [
        statistics.mean(loss_of(fit, *fold) for fold in folds)
        for fit in (fit_ooboost, fit_lightgbm)
    ]


@click.command()
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--table", "tables", multiple=True, type=click.Choice(list(TASKS)))
@click.option("--folds", default=3, show_default=True, help="How many of five folds to hold out.")
def main(folder: Path, tables: Sequence[str], folds: int) -> None:
    """Print a Markdown table. FOLDER holds the tables as NAME.parquet."""
    click.echo("| Table | Loss | ooboost | LightGBM | Difference |")
    click.echo("|---|---|--:|--:|--:|")
    for name in tables or TASKS:
        ours, theirs = compare(folder / f"{name}.parquet", TASKS[name], folds)
        metric = "RMSE" if TASKS[name].objective == "squared_error" else "log loss"
        click.echo(f"| {name} | {metric} | {ours:.5g} | {theirs:.5g} | {ours / theirs - 1:+.2%} |")


if __name__ == "__main__":
    main()

"""Compares held-out loss with LightGBM's on real tables, with matching parameters."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import click
import lightgbm
import numpy as np
import pandas as pd
from real_fits import ROUNDS, lightgbm_params, ooboost_options
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import KFold

import ooboost


class Task(NamedTuple):
    target: str
    objective: str
    drop: Sequence[str] = ()


TASKS = {
    "adult": Task("income", "binary"),
    "airline_100k": Task("dep_delayed_15min", "binary"),
    "bank_marketing": Task("y", "binary", ["duration"]),
    "california_housing": Task("median_house_value", "squared_error"),
    "covertype_15k": Task("Cover_Type", "multiclass", ["Id"]),
    "diabetes130": Task("readmitted", "multiclass", ["encounter_id", "patient_nbr"]),
    "diamonds": Task("price", "squared_error"),
    "flights_3m": Task("delay", "squared_error"),
    "fremtpl2_freq": Task("ClaimNb", "squared_error", ["IDpol"]),
    "higgs_7k": Task("label", "binary"),
    "letter": Task("lettr", "multiclass"),
    "wine_quality": Task("quality", "squared_error"),
}


def read_table(path: Path, task: Task) -> tuple[pd.DataFrame, Any]:
    """In the form that LightGBM needs. ooboost gets the same frame."""
    frame = pd.read_parquet(path).drop(columns=list(task.drop))
    labels = frame.pop(task.target).to_numpy()
    if task.objective in ("binary", "multiclass"):
        labels = np.unique(labels, return_inverse=True)[1]
    for name, column in frame.items():
        if pd.api.types.is_datetime64_any_dtype(column):
            frame[name] = column.astype("datetime64[s]").astype("int64").astype(float)
        elif not pd.api.types.is_numeric_dtype(column):
            frame[name] = column.astype("category")
    return frame.set_axis([f"f{index}" for index in range(frame.shape[1])], axis=1), labels


def fit_ooboost(frame: pd.DataFrame, labels: Any, objective: str) -> Any:
    return ooboost.train(frame, **ooboost_options(objective, None) | {"target": labels})


def fit_lightgbm(frame: pd.DataFrame, labels: Any, objective: str) -> Any:
    rows = lightgbm.Dataset(frame, labels)
    return lightgbm.train(lightgbm_params(objective, labels), rows, ROUNDS)


def compare(path: Path, task: Task, n_folds: int) -> list[float]:
    """The mean held-out loss: ooboost's, and then LightGBM's."""
    frame, labels = read_table(path, task)
    loss = root_mean_squared_error if task.objective == "squared_error" else log_loss
    folds = list(KFold(5, shuffle=True, random_state=0).split(frame))[:n_folds]

    def held_out_loss(fit: Any, fitted: Any, held: Any) -> float:
        model = fit(frame.iloc[fitted], labels[fitted], task.objective)
        return loss(labels[held], model.predict(frame.iloc[held]))

    return [
        statistics.mean(held_out_loss(fit, *fold) for fold in folds)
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

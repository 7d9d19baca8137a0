"""Compares held-out loss with LightGBM's on real tables, with matching parameters."""

from __future__ import annotations

import itertools
import statistics
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import click
import lightgbm
import numpy as np
import pandas as pd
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
ROUNDS, LEARNING_RATE, LEAVES = 100, 0.1, 31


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
    return ooboost.train(
        frame,
        target=labels,
        objective=objective,
        n_estimators=ROUNDS,
        learning_rate=LEARNING_RATE,
        grow_policy="leafwise",
        max_leaves=LEAVES,
    )


def fit_lightgbm(frame: pd.DataFrame, labels: Any, objective: str) -> Any:
    # The last three are ooboost's defaults. The bins and categorical settings match already.
    params = {
        "objective": "regression" if objective == "squared_error" else objective,
        "num_class": int(labels.max()) + 1 if objective == "multiclass" else 1,
        "verbose": -1,
        "learning_rate": LEARNING_RATE,
        "num_leaves": LEAVES,
        "lambda_l2": 1.0,
        "min_sum_hessian_in_leaf": 1.0,
        "min_data_in_leaf": 1,
    }
    return lightgbm.train(params, lightgbm.Dataset(frame, labels), ROUNDS)


def compare(path: Path, task: Task, n_folds: int) -> tuple[float, ...]:
    """Mean loss and median seconds to fit: ooboost's, and then LightGBM's."""
    frame, labels = read_table(path, task)
    loss = root_mean_squared_error if task.objective == "squared_error" else log_loss
    folds = list(KFold(5, shuffle=True, random_state=0).split(frame))[:n_folds]
    models: dict[Any, list[Any]] = {fit_ooboost: [], fit_lightgbm: []}
    seconds: dict[Any, list[float]] = {fit: [] for fit in models}
    # The first fit is not timed: it loads code, and meets threads that still spin after scoring.
    for fit in models:
        fit(frame.iloc[folds[0][1][:20_000]], labels[folds[0][1][:20_000]], task.objective)
    for (fitted, _), fit in itertools.product(folds, models):
        part, started = frame.iloc[fitted], time.perf_counter()
        models[fit].append(fit(part, labels[fitted], task.objective))
        seconds[fit].append(time.perf_counter() - started)
    found = []
    for fit, own in models.items():
        pairs = zip(own, folds, strict=True)
        losses = [loss(labels[held], model.predict(frame.iloc[held])) for model, (_, held) in pairs]
        found += [statistics.mean(losses), statistics.median(seconds[fit])]
    return tuple(found)


@click.command()
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--table", "tables", multiple=True, type=click.Choice(list(TASKS)))
@click.option("--folds", default=3, show_default=True, help="How many of five folds to hold out.")
def main(folder: Path, tables: Sequence[str], folds: int) -> None:
    """Print a Markdown table. FOLDER holds the tables as NAME.parquet."""
    click.echo("| Table | Loss | ooboost | LightGBM | Difference | Fit, s | LightGBM's, s |")
    click.echo("|---|---|--:|--:|--:|--:|--:|")
    for name in tables or TASKS:
        ours, seconds, theirs, their_seconds = compare(
            folder / f"{name}.parquet", TASKS[name], folds
        )
        metric = "RMSE" if TASKS[name].objective == "squared_error" else "log loss"
        click.echo(
            f"| {name} | {metric} | {ours:.5g} | {theirs:.5g} | {ours / theirs - 1:+.2%} | "
            f"{seconds:.2f} | {their_seconds:.2f} |"
        )


if __name__ == "__main__":
    main()

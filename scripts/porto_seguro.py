"""A worked example: which of Porto Seguro's drivers will file a claim?"""

from __future__ import annotations

import statistics
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import roc_auc_score
from sklearn.neural_network import MLPClassifier

import ooboost
from ooboost import plotting

COLUMNS = {"target": "target", "drop": "id", "categorical": "*_cat", "missing": -1}
BOOSTING = {"n_estimators": 2000, "learning_rate": 0.08, "early_stopping_rounds": 25}
BOOSTING |= {"colsample_bynode": 0.4, "reg_lambda": 30, "min_child_weight": 20}
SHAPES: dict[str, dict[str, Any]] = {
    "Leaf-wise": {"grow_policy": "leafwise", "max_leaves": 16},
    "Depth-wise": {"max_depth": 4},
}
ONE_HOT = {"max_cat_to_onehot": 1000}

# By family, each column's number, ending and count of values.
_FORM = {
    "ind": "01:8 02_cat:4 03:12 04_cat:2 05_cat:7 06_bin:2 07_bin:2 08_bin:2 09_bin:2 10_bin:2 "
    "11_bin:2 12_bin:2 13_bin:2 14:5 15:14 16_bin:2 17_bin:2 18_bin:2",
    "reg": "01:10 02:19 03:5000",
    "car": "01_cat:12 02_cat:2 03_cat:2 04_cat:10 05_cat:2 06_cat:18 07_cat:2 08_cat:2 09_cat:5 "
    "10_cat:3 11_cat:104 11:4 12:180 13:70000 14:850 15:15",
    "calc": "01:10 02:10 03:10 04:6 05:7 06:11 07:10 08:11 09:8 10:26 11:20 12:11 13:14 14:24 "
    "15_bin:2 16_bin:2 17_bin:2 18_bin:2 19_bin:2 20_bin:2",
}
_MISSING = {"ps_reg_03": 0.18, "ps_car_03_cat": 0.69, "ps_car_05_cat": 0.45, "ps_car_14": 0.07}


def generate(n_rows: int) -> pd.DataFrame:
    """A table of the same form. Every column has some effect, apart from the ps_calc ones."""
    form, rows = np.random.default_rng(0), np.random.default_rng(1)
    columns, effects = {}, []
    for family, members in _FORM.items():
        for ending, count in (each.split(":") for each in members.split()):
            name, n_values = f"ps_{family}_{ending}", int(count)
            values = rows.choice(n_values, n_rows, p=form.dirichlet(np.full(n_values, 3.0)))
            values[rows.random(n_rows) < _MISSING.get(name, 0)] = -1
            columns[name] = values.astype(np.int32)
            by_value = form.normal(size=n_values + 1)
            if "_cat" not in name:
                by_value = np.sin(np.linspace(0, form.uniform(1, 4), n_values + 1))
            if family != "calc":
                effects.append(
                    (by_value[values] - by_value[values].mean()) / by_value[values].std()
                )
    risks = sum(form.choice([-1, 1]) * form.uniform(0.03, 0.13) * each for each in effects)
    for first, second in form.integers(len(effects), size=(12, 2)):
        risks += form.normal(0, 0.07) * np.clip(effects[first] * effects[second], -3, 3)
    labels = rows.random(n_rows) < 0.0365 * np.exp(risks) / np.exp(risks).mean()
    return pd.DataFrame({"id": np.arange(n_rows), "target": labels.astype(np.int8), **columns})


def perceptron_scores(frame: pd.DataFrame, folds: Any) -> Any:
    """Out of fold, from one-hot levels and standardized numbers."""
    inputs = frame.filter(like="ps_")
    levels, numbers = inputs.filter(like="_cat"), inputs.filter(regex="(?<!_cat)$")
    numbers = numbers.astype(np.float32).where(numbers != -1)
    numbers = ((numbers - numbers.mean()) / numbers.std()).fillna(0)
    matrix = np.hstack([numbers, pd.get_dummies(levels.astype("category"))], dtype=np.float32)
    scores = np.zeros(len(frame))
    for fold in np.unique(folds):
        network = MLPClassifier((32,), alpha=0.3, batch_size=512, max_iter=5, random_state=0)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            network.fit(matrix[folds != fold], frame["target"][folds != fold])
        scores[folds == fold] = network.predict_proba(matrix[folds == fold])[:, 1]
    return scores


def compare(frame: pd.DataFrame, store: ooboost.Store, n_folds: int, plot: Path) -> None:
    curves: dict[str, ooboost.CrossValidation] = {}

    def boost(name: str, **options: Any) -> Any:
        def run() -> Any:
            curves[name] = ooboost.cv(store, n_folds=n_folds, **options)
            return curves[name].predict()

        return report(name, run)

    def report(name: str, find_scores: Callable[[], Any]) -> Any:
        started, scores = time.perf_counter(), find_scores()
        seconds, folds = time.perf_counter() - started, curves["AdaBoost"].folds
        ginis = [
            2 * roc_auc_score(frame["target"][folds == fold], scores[folds == fold]) - 1
            for fold in np.unique(folds)
        ]
        mean, spread = statistics.mean(ginis), statistics.pstdev(ginis)
        rounds = curves[name].n_rounds if name in curves else ""
        click.echo(f"| {name} | {mean:.4f} | {spread:.4f} | {rounds} | {seconds:.0f} |")
        return scores

    selection = ooboost.select_features(store, **BOOSTING | {"n_estimators": 200}, max_depth=4)
    n_noise = sum(name.startswith("ps_calc") for name in selection.dropped)
    click.echo(f"Selection drops {len(selection.dropped)} features, {n_noise} of them ps_calc.")
    click.echo("It saw every row, so the Ginis with selection are a little optimistic.\n")
    click.echo(
        "| Model | Normalized Gini | SD over folds | Rounds | Seconds |\n|---|--:|--:|--:|--:|"
    )
    boost("AdaBoost", booster="adaboost", n_estimators=200)
    blended = [report("MLP", lambda: perceptron_scores(frame, curves["AdaBoost"].folds))]
    for shape, options in SHAPES.items():
        options = options | BOOSTING
        boost(f"{shape}, one-hot splits", **options, **ONE_HOT)
        boost(f"{shape}, native splits", **options)
        blended.append(
            boost(f"{shape}, with selection", **options, features=selection.kept or None)
        )
    report("Blend of the MLP and the two with selection", lambda: np.mean(blended, axis=0))

    figure = Figure((14, 8), layout="constrained")
    for ax, (name, found) in zip(figure.subplots(2, 3).flat, list(curves.items())[1:], strict=True):
        plotting.learning_curves(found, ax=ax)
        ax.set_title(name)
    figure.savefig(plot)
    click.echo(f"\nThe learning curves are in {plot}.")


@click.command()
@click.argument("table", required=False, type=click.Path(exists=True, dir_okay=False))
@click.option("--rows", default=595_212, show_default=True, help="The rows to generate.")
@click.option("--folds", default=5, show_default=True)
@click.option("--plot", default="porto_seguro.png", show_default=True, type=Path)
def main(table: str | None, rows: int, folds: int, plot: Path) -> None:
    """Compare models by cross-validation. TABLE is your copy of the competition's train.csv."""
    if table is None:
        click.echo(
            f"No table was given, so {rows:,} rows of its form are generated. The figures say "
            "nothing about the real one.\n"
        )
        frame = generate(rows)
    else:
        frame = pd.read_parquet(table) if table.endswith(".parquet") else pd.read_csv(table)
    # The frame is for the MLP. ooboost bins the table once, and every fit shares that.
    with (
        tempfile.TemporaryDirectory() as folder,
        ooboost.prepare(table or frame, Path(folder, "store"), **COLUMNS) as store,
    ):
        compare(frame, store, folds, plot)


if __name__ == "__main__":
    main()

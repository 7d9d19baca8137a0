"""Compares each objective's and booster's held-out loss with its peers', on real tables."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import click
import numpy as np
import pandas as pd
from method_peers import PEERS, Options, Rows, with_ooboost
from real_tables import TASKS, Task, read_table
from sklearn import metrics

BOTH, SCIKIT = ("XGBoost", "LightGBM"), ("scikit-learn",)
FOREST = {"booster": "forest", "max_depth": 16}
FRIEDMAN = {"booster": "friedman", "max_depth": 3, "reg_lambda": 0}
ADABOOST = {"booster": "adaboost", "max_depth": 2}


class Case(NamedTuple):
    table: str
    options: Options
    peers: Sequence[str] = BOTH


CASES = {
    "absolute_error": Case("california_housing", {"objective": "absolute_error"}),
    "absolute_error, diamonds": Case("diamonds", {"objective": "absolute_error"}),
    "huber": Case("wine_quality", {"objective": "huber", "huber_slope": 0.5}, BOTH[1:]),
    "quantile": Case("diamonds", {"objective": "quantile", "quantile_alpha": 0.9}),
    "poisson": Case("fremtpl2_freq", {"objective": "poisson"}),
    "gamma": Case("fremtpl2_sev", {"objective": "gamma", "max_depth": 2}),
    "tweedie": Case("fremtpl2_freq", {"objective": "tweedie", "max_depth": 2}),
    "lambdarank": Case("lambdarank", {"objective": "lambdarank"}),
    "exponential": Case("adult", {"objective": "exponential", "max_depth": 3}, SCIKIT),
    "scale_pos_weight": Case("bank_marketing", {"scale_pos_weight": 5}),
    "monotone": Case("california_housing", {"monotone_constraints": {"f7": 1}}),
    "exact": Case("higgs_7k", {"tree_method": "exact"}, BOTH[:1]),
    "dart": Case("adult", {"booster": "dart", "rate_drop": 0.1}),
    "forest": Case("diamonds", FOREST, SCIKIT),
    "forest, two classes": Case("adult", FOREST, SCIKIT),
    "forest, 7 classes": Case("covertype_15k", FOREST, SCIKIT),
    "adaboost": Case("adult", ADABOOST, SCIKIT),
    "adaboost, 26 classes": Case("letter", {**ADABOOST, "max_depth": 4}, SCIKIT),
    "friedman": Case("adult", FRIEDMAN, SCIKIT),
    "friedman, 7 classes": Case("covertype_15k", FRIEDMAN, SCIKIT),
}
_TASKS = TASKS | {
    "fremtpl2_sev": Task("ClaimAmount", "squared_error", ["IDpol", "ClaimNb", "Exposure"]),
    "lambdarank": Task("label", "squared_error"),
}


def read_rows(folder: Path, table: str, objective: str) -> Rows:
    """Levels become numbers, which every peer takes."""
    frame, labels = read_table(folder / f"{table}.parquet", _TASKS[table])
    columns = [each.cat.codes if each.dtype == "category" else each for _, each in frame.items()]
    matrix = np.column_stack(columns).astype(np.float32)
    if table == "lambdarank":
        return Rows(matrix[:, 1:], labels, group=np.unique(matrix[:, 0], return_inverse=True)[1])
    if objective == "tweedie":
        amounts = (
            pd.read_parquet(folder / "fremtpl2_sev.parquet").groupby("IDpol").ClaimAmount.sum()
        )
        policies = pd.read_parquet(folder / f"{table}.parquet").IDpol
        labels = policies.map(amounts).fillna(0).to_numpy()
    # A few claims are so large that they alone would decide the comparison.
    labels = labels.clip(max=100_000) if table.startswith("fremtpl2") else labels
    has_exposure = table == "fremtpl2_freq"
    return Rows(matrix[:, 1:], labels, matrix[:, 0]) if has_exposure else Rows(matrix, labels)


def held_out_loss(held: Rows, scores: Any, options: Options) -> tuple[str, float]:
    objective, labels = options["objective"], held.labels
    if options.get("booster") == "adaboost":
        chosen = scores > 0.5 if scores.ndim == 1 else scores.argmax(axis=1)
        return "error rate", np.mean(chosen != labels)
    if objective in ("binary", "multiclass", "exponential"):
        weights = np.where(labels == 1, options.get("scale_pos_weight", 1), 1)
        # A forest's rare shares of 0 would otherwise decide the comparison.
        scores = (scores + 1e-3) / (1 + 1e-3 * (2 if scores.ndim == 1 else scores.shape[1]))
        return "log loss", metrics.log_loss(labels, scores, sample_weight=weights)
    if objective == "lambdarank":
        queries = [held.group == each for each in np.unique(held.group)]
        found = [
            metrics.ndcg_score([2.0 ** labels[q] - 1], [scores[q]], k=10)
            for q in queries
            if q.sum() > 1
        ]
        return "1 - NDCG@10", 1 - np.mean(found)
    if power := {"poisson": 1, "tweedie": 1.5, "gamma": 2}.get(objective):
        return "deviance", metrics.mean_tweedie_deviance(labels, scores.astype(float), power=power)
    errors = np.abs(scores - labels)
    if objective == "huber":
        capped = np.minimum(errors, options["huber_slope"])
        return "Huber", np.mean(capped * (errors - capped / 2))
    if objective == "quantile":
        return "pinball", metrics.mean_pinball_loss(labels, scores, alpha=options["quantile_alpha"])
    return (
        ("MAE", errors.mean())
        if objective == "absolute_error"
        else ("RMSE", np.sqrt(np.mean(errors**2)))
    )


@click.command()
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--case", "names", multiple=True, type=click.Choice(list(CASES)), default=list(CASES))
@click.option("--folds", default=5, show_default=True, help="How many of five folds to hold out.")
def main(folder: Path, names: Sequence[str], folds: int) -> None:
    """Print a Markdown table. FOLDER holds the tables as NAME.parquet."""
    click.echo("| Method | Table | Loss | ooboost | Difference from |\n|---|---|---|--:|---|")
    for name in names:
        table, own, peers = CASES[name]
        options = {"objective": _TASKS[table].objective, "max_depth": 6, "n_estimators": 100, **own}
        rows, draws, means = (
            read_rows(folder, table, options["objective"]),
            np.random.default_rng(0),
            [],
        )
        parts = draws.integers(5, size=len(rows.labels))
        parts = parts if rows.group is None else parts[rows.group]
        for library in (with_ooboost, *map(PEERS.get, peers)):
            losses = []
            for fold in range(folds):
                score, held = library(rows.take(parts != fold), options)(), rows.take(parts == fold)
                kind, loss = held_out_loss(held, score(held), options)
                losses.append(loss)
            means.append(statistics.mean(map(float, losses)))
        gaps = (
            f"{peer} {means[0] / own - 1:+.2%}" for peer, own in zip(peers, means[1:], strict=True)
        )
        click.echo(f"| {name} | {table} | {kind} | {means[0]:.5g} | {', '.join(gaps)} |")


if __name__ == "__main__":
    main()

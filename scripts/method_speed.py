"""Times a round of each objective and booster against the peers that have it."""

from __future__ import annotations

import statistics
import time
from collections.abc import Sequence
from typing import NamedTuple

import click
import generate
import numpy as np
from benchmark import in_new_process
from method_peers import PEERS, Options, Rows, with_ooboost

BOTH = ("XGBoost", "LightGBM", "LightGBM quantized")
ALL, SCIKIT = (*BOTH, "CatBoost"), ("scikit-learn",)


class Case(NamedTuple):
    options: Options
    peers: Sequence[str]
    n_rounds: int = 20
    n_rows: int = 1_000_000
    shape: str = "dense"


CASES = {
    "absolute_error": Case({"objective": "absolute_error"}, ALL),
    "huber": Case({"objective": "huber", "huber_slope": 1}, ALL),
    "quantile": Case({"objective": "quantile", "quantile_alpha": 0.9}, ALL),
    "poisson": Case({"objective": "poisson"}, ALL),
    "gamma": Case({"objective": "gamma"}, BOTH),
    "tweedie": Case({"objective": "tweedie"}, ALL),
    "lambdarank": Case({"objective": "lambdarank"}, ALL),
    "exponential": Case({"objective": "exponential"}, SCIKIT, 2, 100_000),
    "scale_pos_weight": Case({"scale_pos_weight": 5}, BOTH),
    "subsample 0.5": Case({"subsample": 0.5}, BOTH),
    "monotone": Case({"monotone_constraints": {"f0": 1, "f1": -1}}, BOTH),
    "min_child_samples": Case({"min_child_samples": 20}, BOTH[1:]),
    "dart": Case({"booster": "dart", "rate_drop": 0.1}, BOTH, 40),
    "forest": Case(
        {"booster": "forest", "max_depth": 12, "colsample_bynode": 0.18}, (*BOTH, *SCIKIT), 4
    ),
    "adaboost": Case({"booster": "adaboost", "max_depth": 1}, SCIKIT, 6, 100_000),
    "friedman": Case({"booster": "friedman"}, SCIKIT, 2, 100_000),
    "exact": Case({"tree_method": "exact"}, BOTH[:1], 10),
    "exact, claims": Case({"tree_method": "exact"}, BOTH[:1], 10, 595_212, "claims"),
}


def make_rows(case: Case, objective: str) -> Rows:
    draws = np.random.default_rng(0)
    columns = generate.SHAPES[case.shape](case.n_rows, draws)
    labels = columns.pop("target")
    rows = Rows(np.column_stack(list(columns.values())).astype(np.float32), labels)
    if objective in ("binary", "exponential"):
        return rows
    if objective == "lambdarank":
        grades = labels * draws.integers(1, 5, case.n_rows)
        return rows._replace(labels=grades, group=np.arange(case.n_rows) // 50)
    amounts = draws.gamma(2, 0.2 + labels)
    if objective in ("poisson", "tweedie"):
        exposure = draws.uniform(0.1, 1, case.n_rows)
        counts = draws.poisson(amounts * exposure)
        return rows._replace(
            labels=counts * (amounts if objective == "tweedie" else 1), exposure=exposure
        )
    return rows._replace(labels=amounts)


def ms_a_round(name: str, peer: str | None, repeats: int) -> float:
    case = CASES[name]
    options = {"objective": "binary", "max_depth": 6, "n_estimators": case.n_rounds, **case.options}
    train = (PEERS[peer] if peer else with_ooboost)(make_rows(case, options["objective"]), options)
    seconds: list[float] = []
    # What takes long enough is steady without repeating.
    while len(seconds) < repeats and sum(seconds) < 4:
        started = time.perf_counter()
        train()
        seconds.append(time.perf_counter() - started)
    return 1000 * statistics.median(seconds) / case.n_rounds


@click.command()
@click.option("--case", "names", multiple=True, type=click.Choice(list(CASES)), default=list(CASES))
@click.option("--repeats", default=3, show_default=True, help="The median is reported.")
@click.option("--alone", is_flag=True, help="Leave out the peers.")
def main(names: Sequence[str], repeats: int, alone: bool) -> None:
    """Print a Markdown table. Each library runs in a process of its own."""
    click.echo("| Method | ooboost, ms | Fastest peer | Its ms | Ratio |\n|---|--:|---|--:|--:|")
    for name in names:
        ours = in_new_process(ms_a_round, name, None, repeats)
        peers = () if alone else CASES[name].peers
        timings = ((in_new_process(ms_a_round, name, peer, repeats), peer) for peer in peers)
        theirs, peer = min(timings, default=(np.nan, ""))
        click.echo(f"| {name} | {ours:.1f} | {peer} | {theirs:.1f} | {theirs / ours:.1f}x |")


if __name__ == "__main__":
    main()

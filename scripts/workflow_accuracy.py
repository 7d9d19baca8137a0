"""Measures on real tables what `select_features` drops, and what `tune` gains."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd
from real_tables import OWN_TASKS, UNTUNED_TASKS, Rows, held_out_loss, load, splits

import ooboost

_PLANTED = 30
_TABLES = ["generated", *OWN_TASKS, *UNTUNED_TASKS]


def options_of(objective: str, rows: Rows) -> dict[str, Any]:
    return {
        "target": rows.labels,
        "objective": objective,
        "exposure": rows.exposures,
        "group": rows.groups,
    }


def loss_of(model: ooboost.Model, rows: Rows) -> float:
    output = "rate" if model.objective == "poisson" else "response"
    return held_out_loss(model.objective, model.predict(rows.frame, output), rows)


def with_noise(rows: Rows) -> Rows:
    """Half of it is normal, and the rest the table's own columns, shuffled."""
    random, frame, noise = np.random.default_rng(0), rows.frame, {}
    for number in range(_PLANTED // 2):
        own = frame.iloc[:, number % frame.shape[1]]
        noise[f"noise_{number}"] = own.iloc[random.permutation(len(own))].set_axis(own.index)
        noise[f"noise_normal_{number}"] = random.normal(size=len(own))
    return rows._replace(frame=pd.concat([frame, pd.DataFrame(noise)], axis=1))


def measure_selection(objective: str, rows: Rows) -> list[str]:
    fitted, held = splits(with_noise(rows))[0]
    options = options_of(objective, fitted)
    found = ooboost.select_features(fitted.frame, **options)
    assert found.model is not None
    n_noise = sum(name.startswith("noise") for name in found.dropped)
    clean = ooboost.train(fitted.frame, **options, drop="noise*")
    change = loss_of(found.model, held) / loss_of(clean, held) - 1
    own = f"{len(found.dropped) - n_noise} of {rows.frame.shape[1]}"
    return [f"{n_noise} of {_PLANTED}", own, f"{change:+.2%}"]


def generated(n_rows: int = 30_000) -> tuple[str, Rows]:
    """Ten features that are known to matter: from strong to weak, and two as a pair."""
    random = np.random.default_rng(1)
    frame = pd.DataFrame(random.normal(size=(n_rows, 6)), columns=list("abcdef"))
    for name, count in {"g": 2, "h": 2, "i": 8, "j": 100}.items():
        frame[name] = random.integers(count, size=n_rows)
    margins = frame.iloc[:, :6] @ [1, 0.5, 0.3, 0.2, 0.15, 0.1] + 0.6 * (frame.g & frame.h)
    margins += 0.2 * np.sin(frame.i) + 0.4 * np.sin(frame.j) - 1
    labels = (random.logistic(size=n_rows) < margins.to_numpy()).astype(int)
    return "binary", Rows(frame.astype({"i": "category", "j": "category"}), labels)


def measure_tuning(objective: str, rows: Rows) -> list[str]:
    fitted, held = splits(rows)[0]
    options = options_of(objective, fitted)
    tuned = loss_of(ooboost.tune(fitted.frame, **options).model, held)
    plain = loss_of(ooboost.train(fitted.frame, **options), held)
    return [f"{plain:.5g}", f"{tuned:.5g}", f"{tuned / plain - 1:+.2%}"]


_JOBS = {
    "select": (measure_selection, "Noise dropped | Own features dropped | Loss against no noise"),
    "tune": (measure_tuning, "Defaults | Tuned | Difference"),
}


@click.command()
@click.argument("job", type=click.Choice(list(_JOBS)))
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("tables", nargs=-1, required=True, type=click.Choice(_TABLES))
def main(job: str, folder: Path, tables: Sequence[str]) -> None:
    """Print a Markdown table. FOLDER holds the tables as NAME.parquet."""
    measure, headings = _JOBS[job]
    click.echo(f"| Table | {headings} |\n|---|--:|--:|--:|")
    for name in tables:
        table = generated() if name == "generated" else load(folder, name)
        click.echo(f"| {name} | {' | '.join(measure(*table))} |")


if __name__ == "__main__":
    main()

"""A worked example: a pure premium for French motor policies, as frequency times severity."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click
import numpy as np
import polars as pl

import ooboost

# A few claims are most of the total. What is above this is charged as a loading on every premium.
LARGE_CLAIM = 50_000
FITTED, HELD = "IDpol % 5 <> 0", "IDpol % 5 = 0"


def read(path: Path) -> pl.DataFrame:
    frame = (
        pl.read_parquet(path)
        if path.suffix == ".parquet"
        else pl.read_csv(path, infer_schema_length=None)
    )
    return frame.with_columns(pl.col("IDpol").cast(pl.Int64))


def fit(name: str, rows: pl.DataFrame, folder: Path, **options: Any) -> ooboost.Model:
    model = ooboost.train(rows, where=FITTED, **options)
    metrics = [options["objective"], "gini"]
    own = model.evaluate(rows, metrics, where=HELD)
    plain = ooboost.train(rows, where=FITTED, n_estimators=1, learning_rate=1e-12, **options)
    deviance = plain.evaluate(rows, metrics[:1], where=HELD)[metrics[0]]
    click.echo(
        f"{name}: {model.n_rounds} rounds. Held-out deviance {own[metrics[0]]:.4f}, against "
        f"{deviance:.4f} for one price for all. Gini {own['gini']:.3f}. Most gain: "
        f"{', '.join(list(model.feature_importance())[:3])}."
    )
    model.save(folder / f"{name.lower()}.oob")
    ooboost.explain(model, rows, folder / f"{name.lower()}.html", where=HELD)
    return model


@click.command()
@click.argument("policies", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.argument("claims", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--out", default="pricing", show_default=True, type=Path, help="A folder to write.")
def main(policies: Path, claims: Path, out: Path) -> None:
    """POLICIES is freMTPL2freq and CLAIMS is freMTPL2sev, from CASdatasets, as CSV or Parquet."""
    out.mkdir(exist_ok=True)
    table = read(policies).drop("ClaimNb")
    amounts = (
        read(claims).select("IDpol", "ClaimAmount").join(table, on="IDpol", maintain_order="left")
    )
    # Some counts in the policies have no amounts, so claims are counted where the amounts are.
    totals = amounts.group_by("IDpol").agg(ClaimNb=pl.len(), Total=pl.col("ClaimAmount").sum())
    table = table.join(totals, on="IDpol", how="left", maintain_order="left")
    table = table.with_columns(pl.col("ClaimNb", "Total").fill_null(0))
    amounts = amounts.with_columns(Capped=pl.col("ClaimAmount").clip(upper_bound=LARGE_CLAIM))

    frequency = fit(
        *("Frequency", table, out),
        target="ClaimNb",
        objective="poisson",
        exposure="Exposure",
        drop=["IDpol", "Total"],
        monotone_constraints={"BonusMalus": 1},
    )
    unused = ["IDpol", "Exposure", "ClaimAmount"]
    severity = fit("Severity", amounts, out, target="Capped", objective="gamma", drop=unused)

    fitted, held = amounts.filter(pl.sql_expr(FITTED)), table.filter(pl.sql_expr(HELD))
    loading = fitted["ClaimAmount"].sum() / fitted["Capped"].sum()
    yearly = frequency.predict(held, "rate") * severity.predict(held) * loading
    held = held.with_columns(Premium=yearly * held["Exposure"].to_numpy())
    held.select("IDpol", "Premium").write_csv(out / "premiums.csv")

    click.echo("\n| Fifth of held-out policies | Premium a year | Claims a year |\n|---|--:|--:|")
    for number, rows in enumerate(np.array_split(np.argsort(yearly), 5), 1):
        premium, total, years = held[rows].select("Premium", "Total", "Exposure").sum().row(0)
        click.echo(f"| {number} | {premium / years:.0f} | {total / years:.0f} |")
    click.echo(f"\nThe models, their reports and the premiums are in {out}.")


if __name__ == "__main__":
    main()

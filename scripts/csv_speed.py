"""Times the way from a CSV file to a store, against Polars' time just to parse the file."""

from __future__ import annotations

import statistics
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import click
import generate
from benchmark import in_new_process

# The generated table and its rows.
FILES = {"claims": 3_000_000, "dense": 4_000_000, "wide": 500_000}


def parse(path: Path) -> float:
    import polars

    # Polars is told the types, while ooboost's time includes finding them.
    schema = polars.scan_csv(
        path, infer_schema_length=30_000, try_parse_dates=True
    ).collect_schema()
    started = time.perf_counter()
    polars.read_csv(path, schema=schema)
    return time.perf_counter() - started


def prepare(path: Path, target: str) -> float:
    import polars  # noqa: F401  Imports are not timed.

    from ooboost import prepare

    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        prepare(path, Path(folder) / "store", target).close()
        return time.perf_counter() - started


@click.command()
@click.option("--file", "own", multiple=True, type=(Path, str), help="A CSV file and its target.")
@click.option("--repeats", default=3, show_default=True, help="The median is reported.")
@click.option("--folder", default=".benchmark", type=click.Path(path_type=Path), show_default=True)
def main(own: Sequence[tuple[Path, str]], repeats: int, folder: Path) -> None:
    """Print a Markdown table, for generated files or for your own."""
    click.echo("| File | Size, MB | Polars, s | `prepare`, s | Ratio |\n|---|--:|--:|--:|--:|")
    for path, target in own or [(folder / f"{name}.csv", "target") for name in FILES]:
        if not own and not path.exists():
            in_new_process(generate.write, path.stem, FILES[path.stem], path)
        turns = [
            (in_new_process(parse, path), in_new_process(prepare, path, target))
            for _ in range(repeats)
        ]
        theirs, ours = map(statistics.median, zip(*turns, strict=True))
        click.echo(
            f"| {path.name} | {path.stat().st_size / 1e6:.0f} | {theirs:.2f} | {ours:.2f} | "
            f"{ours / theirs:.1f}x |"
        )


if __name__ == "__main__":
    main()

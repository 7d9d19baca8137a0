"""Builds a store larger than the machine's memory, piece by piece, and trains on it."""

from __future__ import annotations

import itertools
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import click
import generate
import psutil
import pyarrow as pa
from benchmark import in_new_process, table_file

import ooboost

PIECE_ROWS = 10_000_000


def build(path: Path, n_bytes: float) -> None:
    """It goes on from whatever an earlier run has left."""
    store = ooboost.open_store(path) if path.exists() else None
    for seed in itertools.count(100 + (store.n_rows // PIECE_ROWS if store else 0)):
        if store is not None and size_of(path) > n_bytes:
            return
        piece = pa.concat_tables(generate.chunks("dense", PIECE_ROWS, seed, with_id=False))
        if store is None:
            store = ooboost.prepare(piece, path, "target", max_bins=255)
        else:
            store.append(piece)


def size_of(folder: Path) -> int:
    return sum(each.stat().st_size for each in folder.iterdir())


@click.command()
@click.option("--share", default=1.02, show_default=True, help="The store's size over the RAM's.")
@click.option("--memory", default="1GB", show_default=True)
@click.option("--depth", default=4, show_default=True)
@click.option("--trees", default=2, show_default=True)
@click.option("--folder", default=".benchmark", type=click.Path(path_type=Path), show_default=True)
def main(share: float, memory: str, depth: int, trees: int, folder: Path) -> None:
    """Print one line. FOLDER needs room for twice the store, which is removed at the end."""
    ram, path, out = psutil.virtual_memory().total, folder / "large.store", folder / "large.oob"
    held_out = table_file(folder, "dense", 300_000, 1)
    # In this process, its peak would be handed down to the child's.
    in_new_process(build, path, share * ram)
    options = ["--memory", memory, "--max-depth", depth, "--n-estimators", trees, "-o", out]
    command = [sys.executable, "-m", "ooboost", "train", path, "--work-dir", folder, *options]
    started, child = time.perf_counter(), subprocess.Popen(list(map(str, command)))
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise click.ClickException("Training failed.")
    seconds, model = time.perf_counter() - started, ooboost.load(out)
    click.echo(
        f"{model.ensemble.forest.statistics['n_rows'][0]:,} rows in a store of "
        f"{size_of(path) / 1e9:.1f} GB, with {ram / 1e9:.1f} GB of RAM: {trees} trees in "
        f"{seconds:.0f} s, reading {usage.ru_inblock * 512 / 1e9:.0f} GB, with a peak RSS of "
        f"{usage.ru_maxrss / 1024:.0f} MiB. Held out: {model.evaluate(held_out, 'auc')}."
    )
    shutil.rmtree(path)


if __name__ == "__main__":
    main()

"""Times a tree on the GPU, resident and streamed, against the CPU of the same machine."""

from __future__ import annotations

import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import click
import cupy
import generate
import numpy as np

import ooboost
from ooboost.growing.cuda.device import open_device


def ms_a_tree(store: ooboost.Store, n_trees: int, **options: Any) -> tuple[float, bytes]:
    """The median time between rounds, and the trees."""
    ends: list[float] = []
    note = [lambda _: ends.append(time.perf_counter())]
    forest = ooboost.train(store, n_estimators=n_trees, callbacks=note, **options).ensemble.forest
    return 1000 * statistics.median(np.diff(ends)), forest.nodes.tobytes() + forest.values.tobytes()


def bus_bytes_a_second() -> float:
    device, size = open_device(), 1 << 28
    host, own, seconds = device.pinned(size), device.zeros(size), []
    for _ in range(5):
        started = time.perf_counter()
        own.set(host)
        device.synchronize()
        seconds.append(time.perf_counter() - started)
    return size / min(seconds)


@click.command()
@click.option("--rows", default=10_000_000, show_default=True)
@click.option("--depth", default=8, show_default=True)
@click.option("--trees", default=20, show_default=True)
def main(rows: int, depth: int, trees: int) -> None:
    """Print a Markdown table, for the dense table of the other benchmarks."""
    card = cupy.cuda.runtime.getDeviceProperties(0)["name"].decode()
    click.echo(f"{card}, to which the host copies {(bus := bus_bytes_a_second()) / 1e9:.1f} GB/s\n")
    click.echo("| Device | A tree, ms | Ratio | Same model |\n|---|--:|--:|---|")
    with tempfile.TemporaryDirectory() as folder:
        generate.write("dense", rows, Path(folder, "rows.parquet"))
        store = ooboost.prepare(Path(folder, "rows.parquet"), Path(folder, "store"), "target")
        cpu, expected = ms_a_tree(store, trees, max_depth=depth)
        click.echo(f"| CPU | {cpu:.1f} | | |")
        for name, budget in (("resident", None), ("streamed", "96MB")):
            ms, found = ms_a_tree(
                store, trees, max_depth=depth, device="cuda", device_memory=budget
            )
            click.echo(f"| GPU, {name} | {ms:.1f} | {cpu / ms:.1f}x | {found == expected} |")
    # For a row: its margin and label, its codes, pair and node at each level, and the last sweep.
    n_bytes = rows * (16 + (depth + 1) * (28 + 8 + 2))
    click.echo(f"\nStreaming sends up to {n_bytes / ms * 1000 / bus:.0%} of what the bus can.")


if __name__ == "__main__":
    main()

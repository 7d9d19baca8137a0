"""Times a tree on the GPU, resident and streamed, against the CPU of the same machine."""

from __future__ import annotations

import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import click
import cupy
import generate
import numpy as np

import ooboost
from ooboost.growing.cuda.device import open_device
from ooboost.growing.cuda.rows import Chunk, DeviceRows
from ooboost.store.paging import ORDER

_TREES = {
    "depth 8": {"max_depth": 8},
    "255 leaves": {"grow_policy": "leafwise", "max_leaves": 255},
}


class Run(NamedTuple):
    """Medians. The rate is of the bytes sent in a sweep that builds histograms."""

    ms: float
    bytes_a_second: float
    forest: bytes


def measure(store: ooboost.Store, **options: Any) -> Run:
    ends: list[float] = []
    rates, stream = [], DeviceRows._stream

    def timed(rows: DeviceRows, chunks: list[Chunk], reads: Any, writes: Any) -> Iterator[Any]:
        started = time.perf_counter()
        yield from stream(rows, chunks, reads, writes)
        if ORDER in writes:
            n_bytes = sum(chunk.sizes[part] for chunk in chunks for part in reads)
            rates.append(n_bytes / (time.perf_counter() - started))

    with mock.patch.object(DeviceRows, "_stream", timed):
        note = [lambda _: ends.append(time.perf_counter())]
        forest = ooboost.train(store, callbacks=note, **options).ensemble.forest
    return Run(
        1000 * statistics.median(np.diff(ends)),
        statistics.median(rates or [0]),
        forest.nodes.tobytes() + forest.values.tobytes(),
    )


def bus_bytes_a_second() -> float:
    device, size = open_device(), 1 << 28
    host, own, seconds = device.pinned(size), device.zeros(size), []
    for _ in range(5):
        started = time.perf_counter()
        own.set(host)
        device.synchronize()
        seconds.append(time.perf_counter() - started)
    return size / min(seconds)


@click.command(help=__doc__)
@click.option("--shape", default="dense", type=click.Choice(generate.SHAPES))
@click.option("--rows", default=10_000_000, show_default=True)
@click.option("--rounds", default=20, show_default=True)
@click.option("--device-memory", default="512MB", show_default=True, help="For streaming.")
@click.option("--folder", type=Path, default=".benchmark")
def main(shape: str, rows: int, rounds: int, device_memory: str, folder: Path) -> None:
    if not (path := folder / f"{shape}-{rows}.parquet").exists():
        generate.write(shape, rows, path)
    card = cupy.cuda.runtime.getDeviceProperties(0)["name"].decode()
    click.echo(f"{card}, to which the host copies {(bus := bus_bytes_a_second()) / 1e9:.1f} GB/s\n")
    click.echo("| Table | Tree | CPU, ms | GPU, ms | Ratio | Streamed, ms | Of the bus |")
    click.echo("|---|---|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory(dir=folder) as own:
        store = ooboost.prepare(path, Path(own, "store"), "target")
        for name, tree in _TREES.items():
            cpu, gpu, streamed = (
                measure(store, n_estimators=rounds, **tree, **place)
                for place in (
                    {},
                    {"device": "cuda"},
                    {"device": "cuda", "device_memory": device_memory},
                )
            )
            assert cpu.forest == gpu.forest == streamed.forest
            click.echo(
                f"| {shape}, {rows:,} rows | {name} | {cpu.ms:.1f} | {gpu.ms:.1f} "
                f"| {cpu.ms / gpu.ms:.1f}x | {streamed.ms:.0f} "
                f"| {streamed.bytes_a_second / bus:.0%} |"
            )


if __name__ == "__main__":
    main()

import itertools
import os
import socket
import subprocess
import sys
import time

import pyarrow.csv
import pyarrow.parquet as pq
import pytest

from tests.tables import ROOT


class Commands:
    """A scheduler and its workers, each started as a command of its own."""

    def __init__(self, folder):
        assert [name for _, name in socket.if_nameindex()] == ["lo"], "run test_isolated.py"
        self._folder, self._processes, self.workers = folder, [], {}
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        self.address = f"tcp://127.0.0.1:{port}"
        self.scheduler = self._start("scheduler", "--port", port)

    def _start(self, *arguments):
        quiet = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        command = [sys.executable, "-m", "dask", *map(str, arguments), *quiet]
        paths = {"PYTHONPATH": str(ROOT), "DASK_TEMPORARY_DIRECTORY": str(self._folder)}
        process = subprocess.Popen(
            command, cwd=self._folder, env=os.environ | paths, stderr=subprocess.DEVNULL
        )
        self._processes.append(process)
        return process

    def add_worker(self, memory="2GB"):
        name = f"worker-{len(self._processes)}"
        own = ["--no-nanny", "--nthreads", 1, "--memory-limit", memory, "--name", name]
        self.workers[name] = self._start("worker", self.address, *own)

    def stop(self):
        for process in self._processes:
            process.kill()
            process.wait()


@pytest.fixture(scope="session")
def shared_commands(tmp_path_factory):
    from distributed import Client

    commands = Commands(tmp_path_factory.mktemp("dask"))
    try:
        for _ in range(3):
            commands.add_worker()
        with Client(commands.address, timeout=60, direct_to_workers=True) as commands.client:
            yield commands
    finally:
        commands.stop()


@pytest.fixture
def commands(shared_commands):
    """With three workers, which have no actor left after the test."""
    own, client = shared_commands, shared_commands.client
    own.workers = {name: each for name, each in own.workers.items() if each.poll() is None}
    for _ in range(3 - len(own.workers)):
        own.add_worker()
    client.wait_for_workers(3, timeout=60)
    yield own
    deadline = time.monotonic() + 10
    while client.status == "running" and any(client.has_what().values()):
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.fixture
def client(commands):
    return commands.client


@pytest.fixture
def save(tmp_path):
    """Writes a table as uneven files, of which the second has no rows."""

    def save(table, name="rows", ending="parquet", cuts=(0.1, 0.1, 0.45, 0.7)):
        folder = tmp_path / name
        folder.mkdir()
        bounds = [0, *(int(each * len(table)) for each in cuts), len(table)]
        write = pq.write_table if ending == "parquet" else pyarrow.csv.write_csv
        for index, (start, stop) in enumerate(itertools.pairwise(bounds)):
            write(table[start:stop], folder / f"{index}.{ending}")
        return folder

    return save

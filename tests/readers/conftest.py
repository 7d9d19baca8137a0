import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

from ooboost.readers import Kind, Levels, ReadOptions, Request, Source, open_source

ROOT = Path(__file__).resolve().parents[2]


def _values(column):
    if isinstance(column, Levels):
        levels = column.values.to_pylist()
        assert column.codes.dtype == np.int32
        assert None not in levels
        assert len(set(levels)) == len(levels)
        return [levels[code] if code >= 0 else None for code in column.codes]
    assert column.flags.c_contiguous
    assert column.dtype.str[1:] in ("f4", "f8", "i1", "i2", "i4", "i8", "u1")
    return [None if value != value else value for value in column.tolist()]


@pytest.fixture(scope="session")
def read():
    """Reads data into lists, with None for missing, and checks every batch against the contract."""

    def read(data, columns=None, *, text=(), batch_bytes=1 << 20, n_threads=2, **options):
        source = data if isinstance(data, Source) else open_source(data, ReadOptions(**options))
        columns = {**(columns or source.kinds), **dict.fromkeys(text, Kind.TEXT)}
        table = {name: [] for name in columns}
        for batch in list(source.read(Request(columns, (), batch_bytes, n_threads))):
            assert batch.n_rows > 0
            for name, column in batch.columns.items():
                values = _values(column)
                assert len(values) == batch.n_rows
                table[name] += values
        return table

    return read


@pytest.fixture
def write(tmp_path):
    def write(content, name="a.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def run_python():
    """Runs code in a fresh process and gives what it prints."""

    def run(code, *arguments, stdin=b"", prefix=()):
        code = "import sys\nfrom ooboost.readers import *\n" + textwrap.dedent(code)
        command = [*prefix, sys.executable, "-c", code, *map(str, arguments)]
        done = subprocess.run(command, input=stdin, capture_output=True, cwd=ROOT, timeout=120)
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout.decode().strip()

    return run


@pytest.fixture
def public_data():
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public data sets are absent")
    return folder


@pytest.fixture(scope="session")
def read_matrix():
    """Reads a sparse source's numbers as a dense matrix, and checks every batch's entries."""

    def read_matrix(data, names=None, *, dense=(), batch_bytes=1 << 20, **options):
        source = data if isinstance(data, Source) else open_source(data, ReadOptions(**options))
        names = names or [f"f{position}" for position in range(source.width)]
        request = Request(dict.fromkeys(names, Kind.NUMBER), (), batch_bytes, 2, dense)
        sparsity = source.sparsity(request)
        blocks = [np.empty((0, len(names)))]
        for batch in list(source.read(request)):
            entries = batch.sparse
            assert (entries.starts.dtype, entries.columns.dtype) == (np.int64, np.int32)
            assert entries.values.dtype in (np.float32, np.float64)
            assert entries.values.flags.c_contiguous
            assert (entries.starts[0], entries.starts[-1]) == (0, len(entries.values))
            assert sparsity.is_sparse[entries.columns].all()
            assert list(batch.columns) == np.array(names)[~sparsity.is_sparse].tolist()
            np.testing.assert_equal(entries.absent, sparsity.absent)
            rows = np.repeat(np.arange(batch.n_rows), np.diff(entries.starts))
            assert len(np.unique(rows * len(names) + entries.columns)) == len(rows)
            block = np.full((batch.n_rows, len(names)), entries.absent)
            block[rows, entries.columns] = entries.values
            for name, column in batch.columns.items():
                block[:, names.index(name)] = column
            blocks.append(block)
        return np.concatenate(blocks)

    return read_matrix

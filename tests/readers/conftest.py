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

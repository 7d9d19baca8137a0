"""What a read does to its process: memory, imports and forks."""

import sys
import threading

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy import sparse

import ooboost

MEASURE = """
    def status(key):
        return next(int(x.split()[1]) << 10 for x in open("/proc/self/status") if key in x)

    data = sys.argv[1]
    if data.endswith(".npz"):
        from scipy.sparse import load_npz
        data = load_npz(data)
    source = open_source(data)
    request = Request(source.kinds, batch_bytes=int(sys.argv[2]) << 20, n_threads=2)
    open("/proc/self/clear_refs", "w").write("5")  # Forgets the peak so far.
    needed, before = source.memory_needed(request), status("VmRSS")
    for batch in source.read(request):
        pass
    print(status("VmHWM") - before, needed)
"""
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc and fork")


@pytest.fixture(scope="module")
def large_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("large")
    values = np.random.default_rng(0).standard_normal((20_000, 200), np.float32)
    narrow = pl.DataFrame({"x": values.ravel()[:2_000_000]})
    narrow = narrow.with_columns(text=pl.format("level {}", pl.col("x").round(3)))
    for name, frame in {"wide": pl.DataFrame(values), "narrow": narrow}.items():
        frame.write_csv(folder / f"{name}.csv")
        frame.write_parquet(folder / f"{name}.parquet", row_group_size=10**7)
    long_row = "0 " + " ".join(f"{index}:1" for index in range(200_000))
    (folder / "skewed.svm").write_text("1\n" * 600_000 + f"{long_row}\n" + "1 1:1 2:1\n" * 900_000)
    matrix = sparse.csr_array(values)
    for layout in ("csr", "coo"):
        sparse.save_npz(folder / f"{layout}.npz", matrix.asformat(layout), compressed=False)
    return folder


@linux_only
@pytest.mark.parametrize("megabytes", [2, 16])
@pytest.mark.parametrize(
    "name",
    [
        "wide.csv",
        "narrow.csv",
        "wide.parquet",
        "narrow.parquet",
        "skewed.svm",
        "csr.npz",
        "coo.npz",
    ],
)
def test_memory_needed_bounds_the_peak(run_python, large_files, name, megabytes):
    peak, needed = map(int, run_python(MEASURE, large_files / name, megabytes).split())
    assert peak <= needed < 320 << 20


def test_pandas_is_never_imported_and_polars_only_when_needed(run_python, write, tmp_path):
    parquet = tmp_path / "k=1" / "a.parquet"
    csv = write("n,s,t,b,u\n1,a,2024-01-01,true,13/01/2024\n,,,,\nNA,,,,\n", "k=1/a.csv")
    pl.read_csv(csv, try_parse_dates=True, null_values="NA").write_parquet(parquet)
    code = """
        import numpy as np
        from ooboost.readers.writers import open_writer

        def read(data, attached={}, **options):
            source = open_source(data, ReadOptions(missing={"*": [-1]}, **options), attached)
            for kinds in (source.kinds, dict.fromkeys(source.kinds, Kind.TEXT)):
                for batch in source.read(Request(kinds, keep=list(kinds))):
                    for format in ("csv", "parquet"):
                        with open_writer(sys.argv[1] + "/out", format) as writer:
                            writer.write(batch.kept)
            print("polars" in sys.modules, "pandas" in sys.modules)

        read(np.ones((2, 2)), {"y": ["a", None], "z": np.array(["a", "b"])})
        read(sys.argv[1] + "/*/*.parquet")
        read(sys.argv[1] + "/*/*.csv", where="n > 0 AND s = 'a' AND b")
    """
    assert run_python(code, tmp_path).splitlines() == ["False False", "False False", "True False"]


@linux_only
@pytest.mark.parametrize(
    ("before_fork", "outcomes"),
    [("read()", {"read", "ResourceError"}), ("import polars", {"read"})],
)
def test_a_forked_child_works_or_raises(run_python, write, before_fork, outcomes):
    code = f"""
        import os, signal

        def read():
            source = open_source(sys.argv[1])
            return list(source.read(Request(source.kinds, n_threads=2)))

        {before_fork}
        if os.fork() == 0:
            signal.alarm(30)
            try:
                print("read" if read() else "", flush=True)
            except Exception as error:
                print(type(error).__name__, flush=True)
            os._exit(0)
        os.wait()
    """
    assert run_python(code, write("a,b\n1,2\n")) in outcomes


def test_an_error_ends_the_thread_that_decodes_parquet(tmp_path):
    labels = np.r_[np.inf, np.zeros(600_000)]
    pq.write_table(pa.table({"x": np.arange(len(labels)), "y": labels}), tmp_path / "rows.parquet")
    threads = set(threading.enumerate())
    with pytest.raises(ooboost.DataError) as kept_with_its_traceback:
        ooboost.train(tmp_path / "rows.parquet", "y", n_threads=2, n_estimators=100)
    assert set(threading.enumerate()) <= threads
    assert "row 1" in str(kept_with_its_traceback.value)

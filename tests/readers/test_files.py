import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ooboost.errors import DataError
from ooboost.readers import Kind, Request, open_source


@pytest.fixture
def save(write):
    def save(name, **columns):
        path = write("", name)
        pq.write_table(pa.table(columns), path)
        return path

    return save


def test_files_are_read_in_sorted_order_by_column_name(read, save, write, tmp_path):
    second = save("b.parquet", Y=["v"], x=[2.5])
    first = save("a.parquet", x=pa.array([1], pa.int8()), y=pa.nulls(1))
    save("c.parquet", other=pa.array([], pa.int8()))
    for name in ("_SUCCESS", ".a.parquet.crc", "_temporary/d.parquet", "README.md"):
        write("junk", name)
    write("", "empty.parquet")
    for data in (tmp_path, tmp_path / "*.parquet", f"file://{tmp_path}", [second, str(first)]):
        assert read(data) == {"x": [1, 2.5], "y": [None, "v"]}
    source = open_source(tmp_path)
    batches = list(source.read(Request({}, keep=["x", "y"])))
    assert [(batch.origin, batch.progress) for batch in batches[1:]] == [(str(second), 1)]
    assert batches[0].kept.schema == batches[1].kept.schema
    assert source.n_rows == 2


def test_the_first_csv_file_decides_the_kinds(read, write, tmp_path):
    write("x,y\n", "0.csv")
    write("x,y\n1,a\n", "1.csv")
    write("y;x\n007;2\n", "2.csv")
    assert read(tmp_path) == {"x": [1, 2], "y": ["a", "007"]}
    write("x,y\nabc,b\n", "3.csv")
    with pytest.raises(DataError, match=r"3\.csv, line 2, column 'x'"):
        read(tmp_path)


def test_an_absent_column_is_reported_before_any_batch(save, tmp_path):
    save("a.parquet", x=[1], y=[1])
    save("b.parquet", x=[2])
    source = open_source(tmp_path)
    with pytest.raises(DataError, match=r"b\.parquet has no column 'y'"):
        source.read(Request(source.kinds))


def test_partitions(read, save, tmp_path):
    save("month=01/city=New%20York/a.parquet", x=[1])
    save("month=12/city=__HIVE_DEFAULT_PARTITION__/a.parquet", x=[2, 3])
    assert open_source(tmp_path).optional == {"month", "city"}
    assert read(tmp_path)["city"] == ["New York", None, None]
    assert read(tmp_path, {"month": Kind.NUMBER}) == {"month": [1, 12, 12]}
    assert read(tmp_path / "**" / "*.parquet", where="month > 6")["x"] == [2, 3]


@pytest.mark.parametrize("pattern", ["", "t", "t/**/*.parquet", "t/data/k=1"])
@pytest.mark.parametrize(
    ("marker", "route"),
    [("_delta_log/0.json", "scan_delta"), ("metadata/v1.metadata.json", "scan_iceberg")],
)
def test_table_formats_are_refused(save, write, tmp_path, marker, route, pattern):
    save("t/data/k=1/a.parquet", x=[1])
    write("{}", f"t/{marker}")
    with pytest.raises(DataError, match=route):
        open_source(tmp_path / pattern)


def test_missing_and_damaged_files(read, save, tmp_path):
    path = save("claims.parquet", x=np.arange(10_000))
    with pytest.raises(DataError, match=r"does not exist\. Did you mean 'claims\.parquet'"):
        read(tmp_path / "claim.parquet")
    with pytest.raises(DataError, match="No data files"):
        read(tmp_path / "*.csv")
    whole = path.read_bytes()
    for damaged in (whole[:-100], whole[:4] + bytes(100) + whole[104:]):
        path.write_bytes(damaged)
        with pytest.raises(DataError, match=r"Cannot read .*claims\.parquet"):
            read(path)


def test_long_text_makes_batches_of_few_rows(save):
    texts = [f"{row}{'x' * 10_000}" for row in range(2000)]
    for data in (save("a.parquet", text=texts), {"text": texts}):
        batches = list(open_source(data).read(Request({"text": Kind.TEXT}, batch_bytes=1 << 20)))
        assert sum(batch.n_rows for batch in batches) == 2000
        assert 80 < max(batch.n_rows for batch in batches) < 120


def test_an_object_store(run_python, save, loopback_only):
    pytest.importorskip("moto.server")
    code = """
        import os
        os.environ.update(
            AWS_EC2_METADATA_DISABLED="true", AWS_ACCESS_KEY_ID="test",
            AWS_SECRET_ACCESS_KEY="test", AWS_DEFAULT_REGION="us-east-1", NO_PROXY="*",
        )
        import pyarrow.fs
        from moto.server import ThreadedMotoServer
        server = ThreadedMotoServer("127.0.0.1", 5000, verbose=False)
        server.start()
        query = "?endpoint_override=127.0.0.1:5000&scheme=http&region=us-east-1"
        store, _ = pyarrow.fs.FileSystem.from_uri(f"s3://box{query}&allow_bucket_creation=true")
        store.create_dir("box")
        files = {"k=1/a.parquet": open(sys.argv[1], "rb").read(), "k=2/b.csv": b"x\\n5\\n"}
        for name, content in files.items():
            with store.open_output_stream(f"box/t/{name}") as file:
                file.write(content)
        for path in ("t", "t/*/*.parquet", "t/k=2/b.csv"):
            source = open_source(f"s3://box/{path}{query}")
            print([(b.origin, b.columns["x"].tolist()) for b in source.read(Request(source.kinds))])
        server.stop()
    """
    first, second = ("s3://box/t/k=1/a.parquet", [4]), ("s3://box/t/k=2/b.csv", [5])
    printed = run_python(code, save("a.parquet", x=[4]), prefix=loopback_only)
    assert printed.splitlines() == [str([first, second]), str([first]), str([second])]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("adult-train.csv.gz", {"header": None, "skipinitialspace": True}),
        ("bank-full.csv.gz", {"sep": ";"}),
        ("diamonds.csv.gz", {}),
        ("housing.csv", {}),
        ("winequality-red.csv", {"sep": ";"}),
    ],
)
def test_published_files_agree_with_pandas(read, public_data, name, options):
    path = public_data / "as-published" / name
    frame = pd.read_csv(path, **options)
    expected = frame.astype(object).where(frame.notna(), None).to_dict("list")
    assert read(path) == {f"f{n}" if isinstance(n, int) else n: v for n, v in expected.items()}


def test_csv_spectrum(read, public_data):
    for path in (public_data / "formats" / "csv-spectrum").glob("*.csv"):
        rows = json.loads(path.with_suffix(".json").read_text(encoding="utf-8"))
        assert len(next(iter(read(path).values()))) == len(rows)
        expected = {name: [row[name].strip() or None for row in rows] for name in rows[0]}
        assert read(path, text=expected) == expected


def test_parquet_testing(read, public_data):
    for path in (public_data / "formats" / "parquet-testing").glob("*.parquet"):
        source = open_source(path)
        table = pq.read_table(path, coerce_int96_timestamp_unit="us")
        assert source.memory_needed(Request({}, keep=list(source.kinds))) < 1 << 30
        for name, kind in source.kinds.items():
            if kind is Kind.UNSUPPORTED:
                with pytest.raises(DataError, match="drop"):
                    read(source, {name: kind})
                continue
            column, values = table[name], read(source, {name: kind})[name]
            if kind is Kind.TEXT:
                assert values == [(value or "").strip() or None for value in column.to_pylist()]
                continue
            scale = 1
            if kind is Kind.TIMESTAMP:
                column, scale = column.cast(pa.timestamp("us")).cast(pa.int64()), 1e6
            expected = [value and float(value) / scale for value in column.to_pylist()]
            np.testing.assert_allclose(
                np.array(values, float), np.array(expected, float), rtol=1e-15
            )


def test_parquet_testing_csv_files_match_their_parquet_twins(read, public_data):
    for path in (public_data / "formats" / "parquet-testing").glob("*_expect.csv"):
        twin = open_source(str(path).replace("_expect.csv", ".parquet"))
        as_text = read(path, text=open_source(path).kinds)
        assert list(as_text.values()) == list(read(twin, text=twin.kinds).values())


@pytest.mark.parametrize("count", [1, 2, 3, 7, 400])
@pytest.mark.parametrize("may_split", [False, True])
def test_shares_have_every_row_once_and_in_order(tmp_path, count, may_split):
    for name, rows in {"a": range(90), "b": range(0), "d": range(100, 300)}.items():
        (tmp_path / f"k={name}").mkdir()
        table = pa.table(
            {"x": pa.array(rows, pa.int64()), "text": pa.array(map(str, rows), "string")}
        )
        pq.write_table(table, tmp_path / f"k={name}" / "0.parquet", row_group_size=40)
    (tmp_path / "k=c.csv").write_text("x,text\n" + "".join(f"{at},t\n" for at in range(90, 100)))
    request = Request({"x": Kind.NUMBER}, ["text"], batch_bytes=200)
    found = []
    for share in filter(None, open_source(tmp_path).shares(count, may_split)):
        own = [value for batch in share.read(request) for value in batch.columns["x"].tolist()]
        assert share.n_rows in (None, len(own))
        assert not may_split or len(own) <= 10 + 450 / count
        found += own
    assert found == list(range(300))

import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ooboost.errors import DataError, ParameterError
from ooboost.readers import Kind, ReadOptions, Request, open_source
from ooboost.readers.arrays import encode_views

TABLE = pa.table(
    {
        "n": [1, None, 3],
        "x": [0.5, -1.0, None],
        "s": ["a", None, "b"],
        "d": pa.array(["u", "v", None]).dictionary_encode(),
        "b": [True, None, False],
        "t": [dt.datetime(1970, 1, 2), None, dt.datetime(1969, 12, 31)],
    }
)
EXPECTED = {**TABLE.to_pydict(), "b": [1, None, 0], "t": [86400, None, -86400]}


def _saved(folder, name, save):
    save(folder / name)
    return folder / name


FORMS = {
    "table": lambda _: TABLE,
    "chunked table": lambda _: pa.concat_tables([TABLE[:1], TABLE[1:]]),
    "batch": lambda _: TABLE.to_batches()[0],
    "stream": lambda _: TABLE.to_reader(2),
    "polars": lambda _: pl.from_arrow(TABLE),
    "lazy": lambda _: pl.from_arrow(TABLE).lazy(),
    "pandas": lambda _: TABLE.to_pandas().set_axis([7, 8, 9]),
    "pandas nullable": lambda _: TABLE.to_pandas().convert_dtypes(),
    "pandas arrow": lambda _: TABLE.to_pandas(types_mapper=pd.ArrowDtype),
    "pandas objects": lambda _: TABLE.to_pandas().astype(object),
    "dict": lambda _: TABLE.to_pydict(),
    "iterator": lambda _: iter([TABLE[:1], pl.from_arrow(TABLE[1:])]),
    "list of frames": lambda _: [TABLE[:1], TABLE[1:].to_pandas()],
    "parquet": lambda folder: _saved(folder, "a", lambda path: pq.write_table(TABLE, path)),
    "csv": lambda folder: _saved(folder, "a.csv", pl.from_arrow(TABLE).write_csv),
}


@pytest.fixture(params=FORMS)
def data(request, tmp_path):
    return FORMS[request.param](tmp_path)


@pytest.mark.parametrize("batch_bytes", [1, 1 << 20])
def test_every_form_gives_the_same_values(read, data, batch_bytes):
    assert read(data, batch_bytes=batch_bytes) == EXPECTED


def test_every_form_gives_the_same_levels(read, data):
    assert read(data, dict.fromkeys("nxbt", Kind.TEXT)) == {
        "n": ["1", None, "3"],
        "x": ["0.5", "-1", None],
        "b": ["true", None, "false"],
        "t": ["1970-01-02", None, "1969-12-31"],
    }


@pytest.mark.parametrize(
    ("where", "rows"),
    [("n > 1 OR d = 'v'", [-1, None]), ("b AND s = 'a'", [0.5]), ("t > '1970-01-01'", [0.5])],
)
def test_where_uses_columns_that_are_not_read(read, data, where, rows):
    assert read(data, {"x": Kind.NUMBER}, where=where) == {"x": rows}


def test_sentinels(read, data):
    missing = {"*": [-1, 1, "a"], "D": ["u"], "t": ["1970-01-02"]}
    table = read(data, missing=missing, missing_exempt=["n", "b"])
    changed = {"x": [0.5, None, None], "s": [None, None, "b"], "d": [None, "v", None]}
    assert table == {**EXPECTED, **changed, "t": [None, None, -86400]}


def test_where_sees_missing_values_as_null_and_keeps_row_numbers(read, write):
    path = write("y,x\nNA,1\n-1,2\n1,3\n1,4x\n0,5\n")
    options = {"where": "y IS NOT NULL", "missing": {"y": [-1]}}
    assert read(path, {"y": Kind.NUMBER}, **options) == {"y": [1, 1, 0]}
    with pytest.raises(DataError, match="line 5, column 'x'"):
        read(path, **options)
    assert read(path, where="y = 0") == {"y": [0], "x": [5]}
    assert read(path, where="1 = 2") == {"y": [], "x": []}


@pytest.mark.parametrize("where", ["n >", "n + 1", "s > 1"])
def test_a_bad_condition_is_explained(read, where):
    with pytest.raises(ParameterError, match="`where`"):
        read(TABLE, where=where)


@pytest.mark.parametrize(
    ("array", "dtype", "values", "levels"),
    [
        (pa.array([7.0, 0.1], pa.float32()), "f4", [7, np.float32(0.1)], ["7", "0.1"]),
        (pa.array([-0.0, np.nan, 1e15]), "f8", [0, np.nan, 1e15], ["0", None, str(10**15)]),
        (pa.array([7, None], pa.int8()), "f4", [7, np.nan], ["7", None]),
        (pa.array([2**24 + 1, None], pa.int32()), "f8", [2**24 + 1, np.nan], ["16777217", None]),
        (pa.array([2**53 + 1]), "i8", [2**53 + 1], ["9007199254740993"]),
        (pa.array([2**32 - 1], pa.uint32()), "i8", [2**32 - 1], ["4294967295"]),
        (pa.array([Decimal("7.00"), Decimal("1.10")]), "f8", [7, 1.1], ["7", "1.1"]),
        (pa.array([1500], pa.duration("ms")), "f8", [1.5], ["1.5"]),
        (pa.array([dt.date(1970, 1, 2)]), "f8", [86400], ["1970-01-02"]),
        (pa.array([" 7", "", "7"], pa.string_view()), "f8", [7, np.nan, 7], ["7", None, "7"]),
        (pa.nulls(1), "f4", [np.nan], [None]),
    ],
)
def test_types(read, array, dtype, values, levels):
    source = open_source({"a": array})
    numbers = next(source.read(Request({"a": Kind.NUMBER}))).columns["a"]
    np.testing.assert_array_equal(numbers, np.array(values, dtype), strict=True)
    assert read(source, text=["a"])["a"] == levels


def test_an_instant_is_the_same_in_every_unit_and_zone(read):
    instant = pa.array([1705314600123], pa.timestamp("ms"))
    types = [pa.timestamp("ms"), pa.timestamp("us", "Asia/Tokyo"), pa.timestamp("ns")]
    table = read({str(each): instant.cast(each) for each in types})
    assert list(table.values()) == [[1705314600.123]] * 3


def test_a_column_of_the_wrong_kind_is_placed(read):
    with pytest.raises(DataError, match="row 3, column 'a': 'x' is not a number"):
        read({"a": ["1", "2", "x"]}, {"a": Kind.NUMBER}, batch_bytes=40)
    with pytest.raises(DataError, match="row 1, column 'a': 20240101 is a number"):
        read({"a": [20240101]}, {"a": Kind.TIMESTAMP})


def test_a_nested_column_can_be_kept_but_not_used(read):
    source = open_source(pa.table({"a": [[1]], "b": [2]}))
    with pytest.raises(DataError, match=r"drop=\['a'\]"):
        read(source)
    assert next(source.read(Request({}, keep=["a"]))).kept.to_pydict() == {"a": [[1]]}


@pytest.mark.parametrize("order", "CF")
def test_matrices(read, order):
    matrix = np.asarray(np.arange(30_000, dtype=np.float32).reshape(-1, 3), order=order)
    source = open_source(matrix, attached={"y": pd.Series(matrix[:, 0] > 5)})
    table = read(source, dict.fromkeys(["f2", "f0", "y"], Kind.NUMBER), batch_bytes=10_000)
    np.testing.assert_array_equal(list(table.values()), [*matrix.T[[2, 0]], matrix[:, 0] > 5])
    column = next(source.read(Request(source.kinds))).columns["f1"]
    assert column.dtype == np.float32
    assert np.shares_memory(column, matrix) == (order == "F")


def test_unusual_arrays(read):
    assert read(np.ma.masked_equal([[1, 2], [3, 4]], 2)) == {"f0": [1, 3], "f1": [None, 4]}
    assert read([[1, "a"], [2.5, None]]) == {"f0": [1, 2.5], "f1": ["a", None]}
    assert read(pd.DataFrame({0: pd.cut([1], [0, 2]), 1: [1]})) == {"0": ["(0, 2]"], "1": [1]}
    assert read({"a": ["x", 7.0, np.nan]}) == {"a": ["x", "7", None]}


@pytest.mark.parametrize(
    ("data", "attached", "message"),
    [
        (TABLE, {"y": [1, 2]}, "'y' has 2 values, but the table has 3 rows"),
        (TABLE, {"n": [1, 2, 3]}, "2 columns named 'n'"),
        ("a.csv", {"y": [1]}, "name of a column"),
        (np.zeros(3), {}, "2-D"),
        (7, {}, "type int"),
        ([1, 2], {}, "type int"),
        ([], {}, "no tables"),
    ],
)
def test_what_is_not_a_table_is_refused(data, attached, message):
    with pytest.raises(DataError, match=message):
        open_source(data, ReadOptions(), attached)


@pytest.mark.parametrize("form", ["stream", "iterator"])
def test_a_stream_is_read_once(read, form):
    source = open_source(FORMS[form](None))
    read(source)
    with pytest.raises(DataError, match="second time"):
        read(source)


def test_a_duckdb_result(read):
    duckdb = pytest.importorskip("duckdb")
    assert read(duckdb.sql("SELECT range AS a FROM range(3)")) == {"a": [0, 1, 2]}


def test_names_match_loosely_where_that_is_unambiguous(read):
    source = open_source({"Claim Amount": [1], "id": [2], "ID": [3]})
    assert read(source, {"claimamount": Kind.NUMBER}) == {"claimamount": [1]}
    assert source.resolve("ID") == "ID"
    with pytest.raises(DataError, match="'id' or 'ID'"):
        source.resolve("Id")
    with pytest.raises(DataError, match="Did you mean 'Claim Amount'"):
        source.resolve("Claim Amuont")


def test_text_labels_keep_their_case():
    def levels(values, dense):
        request = Request({"y": Kind.TEXT}, dense=dense)
        return next(open_source({"y": values}).read(request)).columns["y"].values.to_pylist()

    assert levels(["True", "FALSE", "Maybe"], ["y"]) == ["True", "FALSE", "Maybe"]
    assert levels(["True", "FALSE", "Maybe"], []) == ["true", "false", "Maybe"]
    assert levels([True, False], ["y"]) == ["true", "false"]


def test_large_ids_are_levels_and_plain_columns_are_kept(read, write):
    ids = [2**31 + 5, 2**53 + 1, 2**53]
    path = write("id,none,same\n" + "".join(f"{each},,1\n" for each in ids))
    expected = {"id": list(map(str, ids)), "none": [None] * 3, "same": [1] * 3}
    assert read(path, text=["id"]) == expected
    assert read({"id": ids, "none": [None] * 3, "same": [1] * 3}, text=["id"]) == expected


def test_float32_prices_are_the_same_float32_from_csv(read, write):
    prices = (np.arange(20_000) / 100).astype(np.float32)
    path = write("price\n" + "".join(f"{price:.2f}\n" for price in prices))
    assert np.array(read(path)["price"], np.float32).tolist() == read({"price": prices})["price"]


@given(st.lists(st.none() | st.text("ab\0é", max_size=20), min_size=2, max_size=400))
def test_string_views_are_encoded_as_arrow_would(texts):
    texts += [f"{'x' * (number % 15)}{number}" for number in range(2 * len(texts))] + texts
    codes, values = encode_views(pa.array(texts, pa.string_view())[1:])
    expected = pa.array(texts[1:], pa.string()).dictionary_encode()
    assert values.to_pylist() == expected.dictionary.to_pylist()
    assert codes.tolist() == expected.indices.fill_null(-1).to_pylist()


def test_integers_of_128_bits():
    columns = {"small": [1, None, 10**20], "huge": [1, 2, 2**127 - 1]}
    source = open_source(pl.DataFrame(columns, dict.fromkeys(columns, pl.Int128)))
    (batch,) = source.read(Request(source.kinds))
    np.testing.assert_array_equal(batch.columns["small"], [1, np.nan, 1e20])
    assert str(2**127 - 1) in batch.columns["huge"].values.to_pylist()

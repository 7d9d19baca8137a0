import csv
import gzip
import io
import math

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ooboost.errors import DataError, ParameterError
from ooboost.readers import Kind, Request, open_source

CLEAN = "n,city,x\n1,Zürich,1.5\n2,New York,-20.25\n3,Oslo,\n"
EXPECTED = {"n": [1, 2, 3], "city": ["Zürich", "New York", "Oslo"], "x": [1.5, -20.25, None]}
SAVED_AS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": CLEAN.replace("1.5", '"1,5"').replace("-20.25", '"-20,25"'),
    "mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "lone returns": CLEAN.replace("\n", "\r"),
    "no last line break": CLEAN.rstrip(),
    "spaces": CLEAN.replace(",", " , "),
    "spaces around quotes": CLEAN.replace("New York", ' "New York" '),
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,,\n  \n"),
    "title": "Sales, by city\n\n" + CLEAN,
    "padded title": "Sales,,\n,,\n" + CLEAN,
    "comments": "# exported on Monday\n# by the shop\n" + CLEAN,
    "declared separator": "sep=;\n" + CLEAN.replace(",", ";"),
    "accounting": CLEAN.replace("1.5", "$1.5").replace("-20.25", "(20.25)"),
    **{word: CLEAN.replace("Oslo,", f"Oslo,{word}") for word in ("NA", "NaN", "null", "N/A", "?")},
}
LONG = "a,b,c\n" + "1,2,3\n" * 200_000


@pytest.mark.parametrize("batch_bytes", [16, 1 << 20])
@pytest.mark.parametrize("form", SAVED_AS)
def test_every_form_gives_the_clean_result(read, write, form, batch_bytes):
    assert read(write(SAVED_AS[form]), batch_bytes=batch_bytes) == EXPECTED


def test_compression_and_encoding(read, write):
    assert read(write(gzip.compress(CLEAN.encode()), "a.csv.gz")) == EXPECTED
    assert read(write(pa.compress(CLEAN.encode(), "zstd", asbytes=True), "a.csv.zst")) == EXPECTED
    for encoding in ("cp1252", "utf-16"):
        path = write(CLEAN.encode(encoding))
        assert read(path, encoding=encoding) == EXPECTED
        with pytest.raises(DataError, match=r"line \d.*`encoding`"):
            read(path)


def test_standard_input_is_read_once(run_python):
    code = """
        source = open_source("-")
        print(sum(b.columns["b"].sum() for b in source.read(Request(source.kinds, n_threads=2))))
        try:
            list(source.read(Request(source.kinds)))
        except ValueError as error:
            print(error)
    """
    assert run_python(code, stdin=LONG.encode()).startswith("400000\nCannot read standard input")


def test_header_guesses_and_their_overrides(read, write):
    assert read(write("1,a\n2,b\n")) == {"f0": [1, 2], "f1": ["a", "b"]}
    assert read(write("1,2\n3,4\n"), header=True) == {"1": [3], "2": [4]}
    assert read(write("a,b\nc,d\n"), header=False) == {"f0": ["a", "c"], "f1": ["b", "d"]}
    assert read(write("id,2024\n1,5\n2,6\n")) == {"id": [1, 2], "2024": [5, 6]}
    assert read(write("x,y\na,b\n1,2\n"), skip_rows=1) == {"a": [1], "b": [2]}
    assert read(write("a b\n1 2\n"), separator=" ") == {"a": [1], "b": [2]}
    assert read(write("a\n1\n2\n")) == {"a": [1, 2]}
    assert open_source(write(",a\n0,5\n1,6\n")).optional == {"Unnamed: 0"}


@pytest.mark.parametrize(
    ("line", "values"),
    [("1,2.5,3", [2.5]), ("1,9876543210,3", [9876543210]), ("1,NA,3", [None]), ("1,2 ,3", [2])],
)
def test_a_late_change_of_spelling_is_still_a_number(read, write, line, values):
    assert read(write(f"{LONG}{line}\n{LONG[6:]}{line}\n"))["b"][200_000::200_001] == values * 2


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b"1,12x,3\n", "line 200002, column 'b': '12x' is not a number"),
        (b"1,2\n1,2,3,4\n", "line 200002: expected 3 fields but found 2"),
        (b"1,2,3,4\n", "line 200002: expected 3 fields but found 4"),
        (b"1,2", "line 200002: .*cut short"),
        (b'1,2,"3\n', "line 200002: .*quote is not closed"),
        (b'1,"2,3\n1,"2",3\n', "line 200002: the quote"),
        (b"1,\xff,3\n", "line 200002: .*UTF-8"),
    ],
)
def test_a_late_fault_is_placed(read, write, line, message):
    with pytest.raises(DataError, match=f"a.csv, {message}"):
        read(write(LONG.encode() + line), {"b": Kind.NUMBER})


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("\n \n", "is empty"),
        ("a,a\n1,2\n", "2 columns named 'a'"),
        ("a,b\n1,2\n3,12x\n4,5\n", "line 3, column 'b': '12x'"),
        ('a,b\n"x\ny",1\n\nz,2\nz,3x\n', "line 6, column 'b'"),
        ("a,b\n1,12%\n2,13%\n", "'12%' is not a number"),
        ("a;b\n1;1.234\n2;5\n", "'1.234' could .*`decimal`"),
        ('a,b\n1,"1,234"\n2,5\n', "'1,234' .*`decimal`"),
        ("a,b\n1,01/02/2024\n2,03/04/2024\n", "'01/02/2024' .*`date_format`"),
        ("a,b\n1,2024-02-31\n", "'2024-02-31' is not a date"),
        ("x\n1,5\n2,5\n", "line 2: .*`separator`"),
    ],
)
def test_a_faulty_or_ambiguous_file_is_explained(read, write, content, message):
    with pytest.raises(DataError, match=message):
        read(write(content))


def test_a_truncated_archive_is_an_error(read, write):
    with pytest.raises(DataError, match=r"a\.csv\.gz"):
        read(write(gzip.compress(LONG.encode())[:-20], "a.csv.gz"))


def test_numbers(read, write):
    assert read(write("a\ninf\n-Inf\n1e3\n+2\n"))["a"] == [math.inf, -math.inf, 1000, 2]
    assert read(write('a,b\n"1,234.5",1\n2,1\n'))["a"] == [1234.5, 2]
    assert read(write("a;b\n1.234,5;1\n1.000;1\n"))["a"] == [1234.5, 1000]
    assert read(write("a;b\n1,5;1\n1.000;1\n"))["a"] == [1.5, 1000]
    assert read(write("a;b\n1.234;1\n"), decimal=".")["a"] == [1.234]
    assert read(write(LONG.replace(",", ";") + "1;2,5;3\n"))["b"][-1] == 2.5


@pytest.mark.parametrize(
    "date",
    [
        *("2024-01-15 10:30:00", "2024-01-15T10:30Z", "2024-01-15 12:30:00+02:00"),
        *("2024-01-15 10:30:00.000000000 UTC", "15.01.2024 10:30", "1/15/2024 10:30 AM"),
        *("2024/01/15 10:30:00", "15 Jan 2024 10:30"),
    ],
)
def test_dates(read, write, date):
    assert read(write(f"a,b\n{date},1\nNA,2\n"))["a"] == [1705314600, None]


def test_date_format_durations_and_booleans(read, write):
    path = write("a,b,c,d\n02/01/1970,1970-01-03,1 days 00:00:01.5,TRUE\n,,0:01:00,false\n")
    assert read(path, date_format="%d/%m/%Y") == {
        "a": [86400, None],
        "b": [172800, None],
        "c": [86401.5, 60],
        "d": [1, 0],
    }
    assert read(path, {"d": Kind.TEXT}) == {"d": ["true", "false"]}


def test_codes_stay_as_typed(read, write):
    path = write("code,land\n007,NA\n7,DE\n070,\n9007199254740993,NA\nNA,DE\n")
    assert read(path, text=["code"]) == {
        "code": ["007", "7", "070", "9007199254740993", None],
        "land": ["NA", "DE", None, "NA", "DE"],
    }
    batch = next(open_source(path).read(Request({"code": Kind.NUMBER}, keep=["code"])))
    assert batch.kept["code"].to_pylist()[:4] == ["007", "7", "070", "9007199254740993"]
    assert batch.columns["code"][0] == 7


def test_a_quote_inside_an_unquoted_value_is_a_letter(read, write):
    path = write('a,b\n1,5" nail\n2,"x,\ny"\n3,6" nail\n')
    for batch_bytes in (8, 1 << 20):
        assert read(path, batch_bytes=batch_bytes)["b"] == ['5" nail', "x,\ny", '6" nail']


def test_a_very_long_value(read, write):
    value = "word, " * 50_000 + "end"
    assert read(write(f'a,b\n1,"{value}"\n2,x\n'))["b"] == [value, "x"]


@settings(max_examples=60, deadline=None)
@given(
    rows=st.lists(st.lists(st.text('ab é,;"\n', max_size=70), min_size=2, max_size=2), max_size=20),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    ending=st.sampled_from(["\n", "\r\n"]),
    batch_bytes=st.integers(1, 2000),
)
def test_what_the_csv_module_writes_comes_back(
    tmp_path_factory, rows, quoting, ending, batch_bytes
):
    text = io.StringIO()
    writer = csv.writer(text, quoting=quoting, lineterminator=ending)
    writer.writerows([["n", "a", "b"], *([n, *row] for n, row in enumerate(rows))])
    path = tmp_path_factory.mktemp("csv") / "a.csv"
    path.write_bytes(text.getvalue().encode())
    batches = open_source(path).read(Request({}, ["a", "b"], batch_bytes))
    kept = [row for batch in batches for row in batch.kept.to_pylist()]
    assert [[row["a"] or "", row["b"] or ""] for row in kept] == rows


@pytest.mark.parametrize(
    "option",
    [{"separator": ";;"}, {"decimal": "x"}, {"encoding": "x"}, {"format": "x"}, {"skip_rows": -1}],
)
def test_a_bad_option_is_named(read, write, option):
    with pytest.raises(ParameterError, match=next(iter(option))):
        read(write(CLEAN), **option)


def test_text_that_starts_like_a_zlib_stream(read, write):
    assert read(write("a,b\nx^2,1\ny,2\n")) == {"a": ["x^2", "y"], "b": [1, 2]}


@pytest.mark.parametrize("batch_bytes", [8, 1 << 20])
def test_a_condition_means_the_same_in_every_batch(read, write, batch_bytes):
    path = write("a,id\n3,9007199254740992\n2.5,9007199254740993\n4,1\n")
    for where, rows in {
        "a / 2 > 1": [3, 2.5, 4],
        "a IN (3, 4)": [3, 4],
        "a % 2 = 0": [4],
        "id = 9007199254740993": [2.5],
    }.items():
        assert read(path, where=where, batch_bytes=batch_bytes)["a"] == rows

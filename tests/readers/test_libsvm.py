import bz2
import gzip

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.datasets import dump_svmlight_file, load_svmlight_file

from ooboost.errors import DataError
from ooboost.readers import Kind, ReadOptions, Request, open_source

CLEAN = "1 1:0.5 3:-2\n-1\n0.25 0:1e3 2:7\n"
NAMES = ["label", "f0", "f1", "f2", "f3"]
EXPECTED = [[1, 0, 0.5, 0, -2], [-1, 0, 0, 0, 0], [0.25, 1000, 0, 7, 0]]
SAVED_AS = {
    "clean": CLEAN,
    "mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "lone returns": CLEAN.replace("\n", "\r"),
    "tabs and spaces": " " + CLEAN.replace(" ", "\t ").replace("\n", " \n"),
    "no last line break": CLEAN.rstrip(),
    "blank lines": "\n" + CLEAN.replace("\n", "\n\n \n"),
    "comments": "# a, b 9:9\n" + CLEAN.replace("\n", " # 8:1\n").replace("7 #", "7#"),
    "plus signs": "+" + CLEAN.replace(":7", ":+7."),
    "unsorted": CLEAN.replace("1:0.5 3:-2", "3:-2 1:.5").replace("0:1e3 2:7", "2:7 0:1E+3 1:0"),
}


@pytest.mark.parametrize("batch_bytes", [1, 100, 1 << 20])
@pytest.mark.parametrize("form", SAVED_AS)
def test_every_form_gives_the_clean_result(read_matrix, write, form, batch_bytes):
    source = open_source(write(SAVED_AS[form], "a.txt"))
    assert (source.label, source.width, source.n_rows) == ("label", 4, 3)
    assert set(source.kinds) == set(NAMES)
    assert read_matrix(source, NAMES, batch_bytes=batch_bytes).tolist() == EXPECTED


def test_compression_and_encoding(read_matrix, write):
    text = CLEAN.encode()
    zstd = pa.compress(text, "zstd", asbytes=True)
    for name, content in {
        "gz": gzip.compress(text),
        "bz2": bz2.compress(text),
        "zst": zstd,
    }.items():
        assert read_matrix(write(content, f"a.{name}"), NAMES).tolist() == EXPECTED
        with pytest.raises(DataError, match=rf"Cannot read .*a\.{name}"):
            open_source(write(content[:-6], f"a.{name}"))
    assert read_matrix(write(CLEAN.encode("utf-16")), NAMES, encoding="utf-16").tolist() == EXPECTED


@pytest.mark.parametrize("batch_bytes", [4000, 1 << 20])
def test_what_scikit_learn_writes_comes_back(read_matrix, tmp_path, batch_bytes):
    rng = np.random.default_rng(0)
    path = str(tmp_path / "a")
    matrix = sparse.random(500, 40, 0.2, "csr", rng=rng)
    matrix.data *= 10.0 ** rng.integers(-30, 30, matrix.nnz)
    dump_svmlight_file(matrix, rng.normal(size=500), path, query_id=np.arange(500) // 7)
    matrix, labels, queries = load_svmlight_file(path, zero_based=True, query_id=True)
    assert open_source(path).optional == {"qid"}
    assert_array_equal(read_matrix(path, batch_bytes=batch_bytes), matrix.toarray())
    assert_array_equal(read_matrix(path, ["label", "qid"]), np.c_[labels, queries])


@pytest.mark.parametrize("name", ["agaricus.txt.train", "agaricus.txt.test"])
def test_published_files_agree_with_scikit_learn(read_matrix, public_data, name):
    path = public_data / "as-published" / name
    assert_array_equal(read_matrix(path), load_svmlight_file(path, zero_based=True)[0].toarray())


@given(
    st.lists(
        st.floats().map(repr)
        | st.from_regex(r"[-+]?[0-9]{1,21}(\.[0-9]{0,21})?(e[-+]?[0-9]{1,3})?", fullmatch=True)
        | st.builds("{}e-{}".format, st.integers(2**52, 2**64), st.integers(0, 30))
        # Each of these lies halfway between two doubles.
        | st.integers(2**52, 2**53).map("{}.5".format),
        min_size=1,
    )
)
def test_numbers_are_correctly_rounded(read_matrix, tmp_path_factory, numbers):
    path = tmp_path_factory.mktemp("numbers") / "a.svm"
    path.write_text("".join(f"{number} 0:{number}\n" for number in numbers))
    expected = [[float(number)] * 2 for number in numbers]
    assert_array_equal(read_matrix(path, ["label", "f0"]), expected)


def test_files_of_different_widths(read, read_matrix, write, tmp_path):
    write("1 0:5\n", "k=1/a")
    write("\n", "k=1/b")
    write("2 qid:9007199254740993 2:6\n", "k=2/a")
    source = open_source(tmp_path)
    assert (source.width, len(source.files), source.optional) == (3, 2, {"k", "qid"})
    assert read_matrix(source, dense=["f2"]).tolist() == [[5, 0, 0], [0, 0, 6]]
    assert read(source, {"qid": Kind.TEXT}) == {"qid": [None, "9007199254740993"]}
    assert read_matrix(tmp_path, where="k = 2 AND label > 0").tolist() == [[0, 0, 6]]
    write("x\n1\n", "z.csv")
    with pytest.raises(DataError, match=r"a is a LIBSVM file and .*z\.csv is not"):
        open_source(tmp_path)


def test_a_column_beyond_the_width_is_absent(read_matrix, write):
    source = open_source(write("1 0:5\n"))
    assert source.resolve("F70") == "f70"
    assert source.sparsity(Request({"f70": Kind.NUMBER})).is_sparse.all()
    names = ["f70", "f0", "f1", "f9"]
    assert read_matrix(source, names, dense=["f1", "f9"]).tolist() == [[0, 5, 0, 0]]
    with pytest.raises(DataError, match="no column 'qid'"):
        source.resolve("qid")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("1,2 3:1", "'1,2' is not a label"),
        ("3:1 4:1", "'3:1' is not a label"),
        ("1 3:1 3:2", "'3:2' repeats an index"),
        ("1 5:1 2:1 7:1 3:1 7:2", "'7:2' repeats an index"),
        ("1 4194304:1", "'4194304:1' .*at most 4,194,304 columns"),
        (f"1 {2**64}:1", f"'{2**64}:1' has too high"),
        *(
            (f"1 {token}", f"'{token}' is not an entry")
            for token in ("-3:1", "3:1x", "3:", "3", ":1", "3:1,5", "3:1e", "3:0x1", "3:in", "qid:")
        ),
    ],
)
def test_a_fault_is_placed(write, line, message):
    with pytest.raises(DataError, match=f"a.txt, line 6: {message}"):
        open_source(write(f"{CLEAN}\n# note\n{line}", "a.txt"))


def test_a_row_is_placed_by_its_line(write):
    source = open_source(write(f"# note\n{CLEAN}", "a.txt"), ReadOptions(where="f2 = 7"))
    assert next(source.read(Request({}))).locate(0).endswith("a.txt, line 4")


def test_a_file_that_grew_wider_is_noticed(read_matrix, write):
    source = open_source(write(CLEAN))
    write("1 4:1\n")
    with pytest.raises(DataError, match="has changed"):
        read_matrix(source)


def test_the_format_is_guessed_and_can_be_set(write):
    for text in ("1\n2\n", "10:30\n11:45\n", "1,2024-01-15 10:30\n", "a\tb\n1\t10:30\n"):
        assert open_source(write(text)).label is None
    assert open_source(write("1\n2\n"), ReadOptions(format="libsvm")).width == 0
    assert open_source(write("1\t10:30\n"), ReadOptions(format="csv")).label is None
    with pytest.raises(DataError, match=r"a\.svm is empty"):
        open_source(write("# note\n", "a.svm"))


def test_standard_input_is_refused(run_python):
    code = """
        try:
            open_source("-")
        except ValueError as error:
            print(error)
    """
    assert "LIBSVM cannot be read from standard input" in run_python(code, stdin=CLEAN.encode())

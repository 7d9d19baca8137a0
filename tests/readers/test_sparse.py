import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from ooboost.errors import DataError
from ooboost.readers import Kind, ReadOptions, Request, open_source

DENSE = np.array([[0, 1.5, 0, -1], [0, 0, 0, 0], [7, np.nan, 0, 2], [-1, 0, 0, 3]])
MATRIX = sparse.csr_array(DENSE)


@pytest.mark.parametrize("batch_bytes", [1, 200, 1 << 20])
@pytest.mark.parametrize("kind", ["matrix", "array"])
@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "lil", "dok", "bsr", "dia"])
def test_every_format_means_its_dense_array(read_matrix, layout, kind, batch_bytes):
    matrix = getattr(sparse, f"{layout}_{kind}")(DENSE)
    source = open_source(matrix)
    assert (source.width, source.n_rows, source.cheap_to_reread) == (4, 4, True)
    assert_array_equal(read_matrix(source, batch_bytes=batch_bytes), DENSE)


@pytest.mark.parametrize("index_type", [np.int32, np.int64])
@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "i4", "i8", "u8", "f4", "f8", "g"])
def test_duplicates_sum_and_the_matrix_is_left_alone(read_matrix, dtype, index_type):
    rng = np.random.default_rng(0)
    values = rng.integers(0, 5, 300).astype(dtype)
    rows, columns = np.sort(rng.integers(0, 30, 300)), rng.integers(0, 12, 300)
    starts = np.searchsorted(rows, np.arange(31))
    unsorted = sparse.csr_array((values, columns.astype(index_type), starts.astype(index_type)))
    for matrix in (unsorted, unsorted.T, sparse.coo_array((values, (rows, columns)))):
        before = pickle.dumps(matrix)
        found = read_matrix(matrix, dense=["f3"], batch_bytes=1000)
        assert pickle.dumps(matrix) == before
        assert_array_equal(found, matrix.toarray())


def test_large_integers_stay_exact(read, read_matrix):
    matrix = sparse.csr_array(np.array([[2**24 + 1, 2**53 + 1], [0, 0]]))
    assert read_matrix(matrix, ["f0"]).tolist() == [[2**24 + 1], [0]]
    assert read(matrix, {"f1": Kind.TEXT}) == {"f1": [str(2**53 + 1), "0"]}


def test_entries_take_their_positions_in_the_request(read_matrix):
    assert_array_equal(read_matrix(MATRIX, ["f3", "f0", "F 3"]), DENSE[:, [3, 0, 3]])
    with pytest.raises(DataError, match=r"no column 'f4'.*'f0' to 'f3'"):
        read_matrix(MATRIX, ["f4"])


def test_which_columns_are_dense():
    source = open_source(MATRIX, ReadOptions(missing={"F2": [5]}), {"y": list("abab")})
    request = Request({**source.kinds, "f1": Kind.TEXT}, dense=["f0"])
    sparsity = source.sparsity(request)
    assert sparsity.is_sparse.tolist() == [False, False, False, True, False]
    assert (sparsity.absent, sparsity.entries_a_row) == (0, 7 / 4)
    assert next(source.read(request)).columns["y"].codes.tolist() == [0, 1, 0, 1]


@pytest.mark.parametrize("dense", [[], ["f0", "f2"]])
def test_sentinels_mean_what_they_do_in_a_dense_array(read, read_matrix, dense):
    with_zero = MATRIX.copy()
    with_zero.data[0] = 0
    for options in (
        {"missing": {"*": [0]}},
        {"missing": {"*": ["-1"], "f1": [0]}},
        {"missing": {"*": [0, -1]}, "missing_exempt": ["f3"]},
    ):
        expected = np.array(list(read(with_zero.toarray(), **options).values()), float).T
        assert_array_equal(read_matrix(with_zero, dense=dense, **options), expected)


def test_where_and_keep(read_matrix):
    source = open_source(MATRIX, ReadOptions(where="f0 <= 0 AND y > 1"), {"y": [1, 2, 3, 4]})
    assert_array_equal(read_matrix(source, ["f3", "f0"]), DENSE[[1, 3]][:, [3, 0]])
    (batch,) = source.read(Request({"f3": Kind.NUMBER}, keep=["f3", "y"]))
    assert batch.kept.to_pydict() == {"f3": [0, 3], "y": [2, 4]}
    assert (batch.locate(1), source.n_rows) == ("the sparse matrix, row 4", None)


def test_batches_are_bounded_by_entries():
    skewed = sparse.vstack([sparse.eye_array(3000, 500), sparse.csr_array(np.ones((60, 500)))])
    source = open_source(skewed)
    batches = list(source.read(Request(source.kinds, batch_bytes=1 << 15)))
    assert sum(batch.n_rows for batch in batches) == 3060
    assert max(batch.sparse.nbytes for batch in batches) <= 1 << 15


@pytest.mark.parametrize(
    ("layout", "array", "position", "value"),
    [
        *((layout, "indices", 1, value) for layout in ("csr", "csc", "bsr") for value in (-1, 4)),
        *(("csr", "indptr", *change) for change in ((0, 1), (1, 6), (-1, 99))),
        ("csc", "indptr", 1, -5),
        ("coo", "row", 0, 4),
        ("coo", "col", 0, -1),
        ("lil", "rows", 0, [1]),
        ("lil", "rows", 0, [1, 9]),
    ],
)
def test_malformed_indices_are_refused(read_matrix, layout, array, position, value):
    matrix = MATRIX.asformat(layout, copy=True)
    getattr(matrix, array)[position] = value
    with pytest.raises(DataError, match="Cannot read the sparse matrix"):
        read_matrix(matrix)


@pytest.mark.parametrize(
    ("data", "attached", "message"),
    [
        (sparse.csr_array((1, 2**22 + 1)), {}, "at most 4,194,304 columns"),
        (sparse.coo_array(np.ones(3)), {}, r"shape \(3,\)"),
        (MATRIX.astype(complex), {}, "complex128"),
        (MATRIX, {"y": [1, 2]}, "'y' has 2 values"),
        ([MATRIX.todok(), MATRIX], {}, "vstack"),
    ],
)
def test_refusals(data, attached, message):
    with pytest.raises(DataError, match=message):
        open_source(data, attached=attached)

"""Scoring without a reader gives what a reader gives."""

import numpy as np
import polars
import pyarrow as pa
import pytest

import ooboost
from tests.tables import mixed_table


def through_a_reader(model, data, output="response"):
    return model.predict(data, output, verbose=False)


@pytest.fixture(scope="module")
def array_model():
    matrix = np.random.default_rng(0).normal(0, 20, (3_000, 6))
    matrix[::7, 1] = np.nan
    labels = np.digitize(np.nansum(matrix[:, 1:5], axis=1), [-20, 20])
    return ooboost.train(matrix, labels, objective="multiclass", n_estimators=11), matrix


@pytest.mark.parametrize("n_rows", [0, 1, 16, 17, 700])
@pytest.mark.parametrize("dtype", ["f8", "f4", "f2", ">f8", "i8", "i4", "i2", "i1", "u1", "u4"])
def test_arrays_of_any_type_and_order(array_model, dtype, n_rows):
    model, matrix = array_model
    typed = (matrix if "f" in dtype else np.abs(np.nan_to_num(matrix))).astype(dtype)
    for rows in (typed[:n_rows], np.asfortranarray(typed)[:n_rows], typed[::-3, ::-1][:n_rows]):
        for output in ("response", "label", "leaf"):
            np.testing.assert_array_equal(
                model.predict(rows, output), through_a_reader(model, rows, output), strict=True
            )
    assert (model.predict(typed)[:n_rows] == model.predict(typed[:n_rows])).all()


@pytest.fixture(scope="module")
def table_model():
    table = mixed_table(4_000, "squared_error")
    return ooboost.train(table, "y", n_estimators=20), table


@pytest.mark.parametrize(
    "convert",
    [pa.Table.to_pydict, pa.Table.to_pandas, polars.from_arrow],
    ids=["dict", "pandas", "polars"],
)
def test_short_tables(table_model, convert, monkeypatch):
    model, table = table_model
    expected = model.predict(table[:40])
    monkeypatch.setattr("ooboost.model.model.open_for", None)
    assert (model.predict(convert(table[:40])) == expected).all()
    assert [model.predict(convert(table[row : row + 1]))[0] for row in range(40)] == list(expected)


@pytest.mark.parametrize(
    "change",
    [{"shop": ["new"]}, {"colour": [" r "]}, {"shop": [7]}, {"x": ["1.5"]}, {"x": [10**30]}],
)
def test_values_that_need_reading(table_model, change):
    model, table = table_model
    row = table[:1].to_pydict() | change
    assert model.predict(row) == through_a_reader(model, row)


def test_mistakes_are_still_refused(array_model, table_model):
    with pytest.raises(ooboost.DataError, match="has 5 columns"):
        array_model[0].predict(np.zeros((1, 5)))
    model, table = table_model
    with pytest.raises(ooboost.DataError, match="no column 'w'"):
        model.predict(table[:1].drop_columns("w").to_pydict())
    with pytest.raises(ooboost.DataError, match="has 2 values"):
        model.predict(table[:1].to_pydict() | {"w": [1, 2]})
    with pytest.raises(ooboost.DataError, match="2 columns named 'x'"):
        model.predict(table[:1].to_pandas().rename(columns={"y": "x"}))


def test_a_column_that_is_no_feature_is_not_read(table_model):
    model, table = table_model
    frame = polars.from_arrow(table[:1]).with_columns(far=polars.lit(3_000_000).cast(polars.Date))
    assert model.predict(frame) == model.predict(table[:1])

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

from ooboost.errors import DataError, ParameterError, ResourceError
from ooboost.readers.writers import open_writer, output_format, to_arrow


def write_all(path, batches):
    with open_writer(path, output_format(path)) as writer:
        for batch in batches:
            writer.write(batch)


@pytest.mark.parametrize("name", ["a.parquet", "a.csv", "a.CSV.gz"])
def test_floats_come_back_exactly(read, tmp_path, name):
    scores = np.random.default_rng(0).standard_normal(1000) ** 9
    batch = pa.record_batch({"prediction": to_arrow(scores)})
    write_all(tmp_path / name, [batch[:0], batch[:400], batch[400:]])
    assert read(tmp_path / name) == {"prediction": scores.tolist()}
    write_all(tmp_path / name, [batch[:0]])
    assert read(tmp_path / name) == {"prediction": []}


def test_small_batches_share_a_row_group(tmp_path):
    write_all(tmp_path / "a.parquet", [pa.record_batch({"a": np.zeros(10_000)})] * 150)
    assert pq.read_metadata(tmp_path / "a.parquet").num_row_groups == 2


def test_only_formulas_are_changed_and_only_in_csv(tmp_path):
    ids = ["007", "-7", "+44 20 7946", "-Nq3_x", "a=b", 'x,"y"']
    formulas = ["=1+1", "@SUM(A1)", "-2+cmd|' /C calc'!A0", "+SUM(A1)", "\t=A1"]
    batch = pa.record_batch({"=id": pa.array(ids + formulas).dictionary_encode()})
    write_all(tmp_path / "a.csv", [batch])
    write_all(tmp_path / "a.parquet", [batch])
    escaped = ids + [f"'{formula}" for formula in formulas]
    assert pyarrow.csv.read_csv(tmp_path / "a.csv").to_pydict() == {"'=id": escaped}
    assert pq.read_table(tmp_path / "a.parquet").to_pydict() == batch.to_pydict()


def test_refusals(tmp_path):
    with pytest.raises(ParameterError, match=r"\.parquet"):
        output_format("a.xlsx")
    with pytest.raises(DataError, match="'a'"):
        write_all(tmp_path / "a.csv", [pa.record_batch({"a": [[1]]})])
    with pytest.raises(ResourceError, match="Cannot write"):
        write_all(tmp_path / "absent" / "a.csv", [])


def test_to_arrow_takes_strided_and_boolean_arrays():
    assert to_arrow(np.arange(6.0).reshape(3, 2)[:, 1]).to_pylist() == [1, 3, 5]
    assert to_arrow(np.array([True, False])).to_pylist() == [True, False]

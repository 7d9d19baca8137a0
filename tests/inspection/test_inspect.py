import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse

import ooboost
from ooboost.inspection.drift import stability_index
from tests.tables import ROOT, mixed_table


def by_name(report):
    return {column.name: column for column in report.columns}


def test_a_csv_file_shows_what_was_guessed(tmp_path):
    rows = [f"{i};{i % 7},5;{i % 28 + 1:02}.01.2024;{'ab'[i % 2]};;x{i}" for i in range(300)]
    (tmp_path / "a.csv").write_text("\n".join(["Report", ";price;day;y;empty;id", *rows]))
    report = ooboost.inspect(tmp_path / "a.csv", "y")
    assert report.n_rows == 300
    for fact in ("';'", "with a header", "line 3", "mark ','", "%d.%m.%Y"):
        assert fact in report.facts["Format"]
    columns = by_name(report)
    assert (columns["price"].lowest, columns["price"].highest) == (0.5, 6.5)
    assert (columns["price"].n_bins, columns["day"].kind) == (7, "timestamp")
    assert (columns["y"].role, columns["y"].note) == ("target", "binary: a, b")
    assert (columns["empty"].missing_share, columns["empty"].note) == (1, "all missing")
    assert columns["Unnamed: 0"].role == "unused"
    assert "may be an id" in columns["id"].note
    assert "2024-01-28" in str(report)


def test_what_would_stop_training_is_a_note():
    table = pa.table({"x": [1, np.inf], "tags": [[1], [2]], "y": [1, None], "\x1b[2J": [0, 1]})
    report = ooboost.inspect(table, "y")
    assert "nested" in by_name(report)["tags"].note
    assert "without a label" in by_name(report)["y"].note
    assert "\x1b" not in str(report)
    assert json.loads(report.to_json())["columns"][0]["highest"] == "inf"


@pytest.mark.parametrize("is_sparse", [False, True])
def test_a_store_is_as_its_table_foretold(tmp_path, is_sparse):
    data, target = mixed_table(9_000), "y"
    if is_sparse:
        data, target = scipy.sparse.random(9_000, 400, 0.02, "csr", rng=0), np.arange(9_000) % 2
    foretold = ooboost.inspect(data, target)
    ooboost.prepare(data, tmp_path / "store", target).close()
    found = ooboost.inspect(tmp_path / "store")
    assert by_name(found) == by_name(foretold)
    on_disk = sum(path.stat().st_size for path in (tmp_path / "store").glob("*.[cl]*s"))
    assert found.needs.store == on_disk == pytest.approx(foretold.needs.store, rel=0.02)


def test_a_model_shows_its_features():
    model = ooboost.train(mixed_table(2_000), "y", n_estimators=3, max_depth=1)
    report = ooboost.inspect(model)
    assert (report.n_rows, report.facts["Trees"]) == (2_000, "3, in 3 rounds")
    assert by_name(report)["gappy"].missing_share == pytest.approx(0.2, abs=0.03)
    assert by_name(report)["w"].note == "never split on"


@pytest.mark.parametrize("kind", ["table", "store", "model", "model first"])
def test_drift_is_found_where_it_is_and_nowhere_else(tmp_path, kind):
    reference, new = mixed_table(20_000), mixed_table(3_000, seed=1).to_pydict()
    new["x"] = [value + 1 for value in new["x"]]
    new["colour"][:1_500] = ["pink"] * 1_500
    new["price"][:900] = [None] * 900
    del new["count"], new["y"]
    if kind == "store":
        reference = ooboost.prepare(reference, tmp_path / "store", "y")
    elif kind != "table":
        ooboost.train(reference, "y", n_estimators=1).save(reference := tmp_path / "model.oob")
    data, against = (reference, new) if kind == "model first" else (new, reference)
    report = ooboost.inspect(data, against=against, drop="y" if kind == "table" else None)
    columns = by_name(report)
    assert (report.reference_rows, report.n_rows) == (20_000, 3_000)
    assert (report.columns[0].name, report.columns[0].psi) == ("count", None)
    assert {each.name for each in report.columns[1:4]} == {"x", "colour", "price"}
    assert all(each.psi < 0.03 for each in report.columns[4:])
    # Two normal populations one deviation apart have an index of 1, less what binning hides.
    assert 0.85 < columns["x"].psi < 1.05
    assert columns["colour"].unseen_share == 0.5
    assert (columns["price"].reference_missing_share, columns["price"].missing_share) == (0, 0.3)


def test_sparse_data_drifts_like_its_dense_copy(tmp_path):
    old, new = (scipy.sparse.random(900, 5, share, "csr", rng=0) for share in (0.1, 0.4))
    dense = ooboost.inspect(new.toarray(), against=old.toarray())
    assert ooboost.inspect(new, against=old).columns == dense.columns
    assert dense.columns[-1].psi > 0.25


def test_the_index_is_the_textbook_one_on_many_rows():
    old, new = np.array([0.5, 0.3, 0.2]), np.array([0.2, 0.3, 0.5])
    found = stability_index((old * 1e9).astype(int), (new * 1e8).astype(int))
    assert found == pytest.approx(((new - old) * np.log(new / old)).sum())


def test_mistakes(tmp_path):
    model = ooboost.train(mixed_table(200), "y", n_estimators=1)
    pq.write_table(pa.table({"other": [1]}), tmp_path / "other.parquet")
    with pytest.raises(ooboost.ParameterError, match="Two models"):
        ooboost.inspect(model, against=model)
    with pytest.raises(ooboost.DataError, match="has no column 'x'"):
        ooboost.inspect(tmp_path / "other.parquet", against=model)
    with pytest.raises(ooboost.DataError, match="no profile"):
        ooboost.inspect({"x": [1]}, against=ROOT / "tests/model/saved/v1/model.oob")

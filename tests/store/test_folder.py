import os

import numpy as np
import pyarrow.parquet as pq
import pytest

import ooboost
from ooboost.store.store import Segment
from tests.tables import mixed_table


@pytest.fixture
def source(tmp_path):
    pq.write_table(mixed_table(2_000), tmp_path / "rows.parquet")
    return tmp_path / "rows.parquet"


@pytest.fixture
def store(tmp_path, source):
    ooboost.prepare(source, tmp_path / "store", "y", weight="w").close()
    return tmp_path / "store"


def test_a_store_trains_without_its_source(store, source):
    source.unlink()
    assert ooboost.open_store(store).n_rows == 2_000
    assert ooboost.train(store, n_estimators=2).n_rounds == 2


def test_a_store_is_scored_and_validated_on_from_its_source(store, source):
    model = ooboost.train(store, valid=store, n_estimators=2)
    np.testing.assert_array_equal(model.predict(store), model.predict(source))
    assert model.history["valid"]["logloss"][-1] == model.evaluate(source)["logloss"]


def test_an_altered_source_is_noticed_and_a_touched_one_is_not(store, source):
    os.utime(source, (0, 0))
    assert ooboost.train(store, n_estimators=1).n_rounds == 1
    source.write_bytes(source.read_bytes().replace(b"shop 1", b"shop X"))
    with pytest.raises(ooboost.DataError, match=r"rows\.parquet has changed"):
        ooboost.train(store, n_estimators=100)


@pytest.mark.parametrize("suffix", ["codes", "labels", "weights", "manifest"])
@pytest.mark.parametrize("damage", ["flip", "cut"])
def test_damage_is_a_clear_error(store, suffix, damage):
    (path,) = store.glob(f"*.{suffix}")
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content if damage == "flip" else content[: len(content) // 2])
    with pytest.raises(ooboost.FormatError, match="damaged"):
        ooboost.train(store, n_estimators=100)


def test_replacing_a_store_disturbs_neither_its_readers_nor_other_files(store):
    (store / "notes.txt").write_text("mine")
    reader = ooboost.open_store(store)
    ooboost.prepare(mixed_table(300), store, "y")
    assert ooboost.open_store(store).n_rows == 300
    assert len(list(store.iterdir())) == 5
    assert (store / "notes.txt").read_text() == "mine"
    assert ooboost.train(reader, n_estimators=1).ensemble.forest.statistics["n_rows"][0] == 2_000


def test_a_failed_prepare_keeps_the_old_store_and_leaves_nothing(store, tmp_path):
    before = sorted(tmp_path.rglob("*"))
    with pytest.raises(ooboost.DataError):
        ooboost.prepare({"x": [1, 2], "y": [1, np.nan]}, store, "y")
    assert sorted(set(tmp_path.rglob("*")) - {store / "ooboost.lock"}) == before
    assert ooboost.open_store(store).n_rows == 2_000


def test_only_stores_are_replaced(source, tmp_path):
    for occupied in (tmp_path, source):
        with pytest.raises(ooboost.ParameterError, match="is not a store"):
            ooboost.prepare(source, occupied, "y")


@pytest.mark.parametrize(
    "options", [{"target": "x"}, {"max_bins": 9}, {"categorical": "x"}, {"where": "x>0"}]
)
def test_what_a_store_settled_cannot_change(store, options):
    with pytest.raises(ooboost.ParameterError, match="settled when the store was prepared"):
        ooboost.train(store, **options)


def test_training_on_a_file_leaves_nothing_in_work_dir(source, tmp_path):
    ooboost.train(source, "y", n_estimators=1, work_dir=tmp_path / "work")
    assert list((tmp_path / "work").iterdir()) == []


def test_offsets_go_past_32_bits(store):
    layout = ooboost.open_store(store).segments[0].layout
    segment = Segment("", 0, 0, 0, 2**32 + 5, 65_536, layout, [])
    *_, (offset, n_bytes, first_row, n_rows) = segment.pages()
    assert (first_row, n_rows) == (2**32, 5)
    assert offset + n_bytes == segment.codes_bytes > 2**32 * layout.row_bytes


def test_a_partitioned_source_is_read_again_as_it_was_and_new_files_are_noticed(tmp_path, caplog):
    def write_year(year):
        (tmp_path / "hive" / f"year={year}").mkdir(parents=True)
        pq.write_table(mixed_table(100 * year), tmp_path / "hive" / f"year={year}" / "0.parquet")

    write_year(1)
    write_year(2)
    options = {"target": "y", "where": "year = 2", "drop": ["x"]}
    store = ooboost.prepare(tmp_path / "hive", tmp_path / "store", **options)
    model = ooboost.train(tmp_path / "store", n_estimators=1, **options)
    assert len(model.predict(store)) == 200
    assert "Files have been added" not in caplog.text
    write_year(3)
    ooboost.train(store, n_estimators=1)
    assert "Files have been added" in caplog.text
    assert len(model.predict(store)) == 200


def test_a_model_does_not_replace_a_manifest(store):
    with pytest.raises(ooboost.ParameterError, match="is not a model"):
        ooboost.train(store, n_estimators=1).save(store / "ooboost.manifest")

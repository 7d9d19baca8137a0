"""`append` and `update`."""

import multiprocessing
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ooboost
from ooboost import DataError, ParameterError
from ooboost.store import writer
from tests.tables import ROOT, mixed_table, saved_bytes, splits_of

pytestmark = pytest.mark.usefixtures("one_thread")


def day(seed, n_rows=400):
    """Every day has every value, so that any set of days gives the same bins."""
    random = np.random.default_rng(seed)
    x, level = (random.permutation(np.arange(n_rows) % size) for size in (40, 9))
    labels = np.array(list("abc"))[(x // 9 + level + random.integers(2, size=n_rows)) % 3]
    x = pa.array(x, mask=(random.random(n_rows) < 0.02) & (seed % 2 == 1))
    return pa.table({"x": x, "level": level.astype(str), "w": random.random(n_rows), "y": labels})


@pytest.fixture
def days(tmp_path):
    (tmp_path / "days").mkdir()
    for seed in (0, 2):
        pq.write_table(day(seed), tmp_path / "days" / f"{seed}.parquet")
    return tmp_path / "days"


@pytest.fixture
def store(days):
    return ooboost.prepare(days, days.parent / "store", "y", weight="w")


def trains_like(store, data, folder):
    options = {"n_estimators": 2, "subsample": 0.7}
    fresh = ooboost.train(data, "y", weight="w", **options)
    kept = (ooboost.train(each, **options) for each in (store, store.path))
    return {saved_bytes(each, folder) for each in kept} == {saved_bytes(fresh, folder)}


@settings(max_examples=25)
@given(
    steps=st.lists(st.dictionaries(st.integers(1, 7), st.integers(0, 5), max_size=4), max_size=5),
    shares_segments=st.booleans(),
)
def test_an_updated_store_trains_like_a_fresh_one(tmp_path_factory, steps, shares_segments):
    """Each step writes some files anew, and removes those that draw a 0."""
    folder = tmp_path_factory.mktemp("steps")
    (days := folder / "days").mkdir()
    for name in (0, 3, 5):
        pq.write_table(day(name), days / f"{name}.parquet")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(writer, "_MANY_FILES", 1 if shares_segments else 64)
        store = ooboost.prepare(days, folder / "store", "y", weight="w")
        for step in steps:
            for name, version in step.items():
                (days / f"{name}.parquet").unlink(missing_ok=True)
                if version:
                    pq.write_table(day(8 * version + name, 399 + version), days / f"{name}.parquet")
            assert store.update().n_rows == store.n_rows == len(pq.read_table(days))
            assert trains_like(store, days, folder)


def test_update_reports_each_file_and_bins_no_other(store, days):
    (kept,) = store.path.glob("*.codes")
    pq.write_table(day(5, 500), days / "2.parquet")
    pq.write_table(day(1), days / "1.parquet")
    changes = store.update()
    assert (changes.added, changes.replaced) == ([f"{days}/1.parquet"], [f"{days}/2.parquet"])
    assert store.segments[0].volume == kept.stem
    assert str(store.update()) == "Nothing has changed.\nRows: 1,300"
    (days / "0.parquet").unlink()
    assert store.update().dropped == [f"{days}/0.parquet"]
    assert not kept.exists()


def test_a_store_follows_its_files_to_another_folder(store, days, tmp_path):
    days.rename(tmp_path / "moved")
    with pytest.raises(DataError, match="does not exist"):
        store.update()
    assert store.update(tmp_path / "moved").n_rows == 800
    assert trains_like(store, tmp_path / "moved", tmp_path)


def test_appended_files_and_tables_stay_through_updates(store, days, tmp_path):
    pq.write_table(day(3), tmp_path / "later.parquet")
    assert store.append(tmp_path / "later.parquet").n_rows == 1_200
    assert len(ooboost.train(store, n_estimators=1).predict(store)) == 1_200
    store.append(day(4))
    assert store.update().n_rows == 1_600
    assert trains_like(store, pa.concat_tables(map(day, (0, 2, 3, 4))), tmp_path)


def test_the_same_rows_are_not_added_twice(store, days, tmp_path, caplog):
    assert store.append(days).skipped == [f"{days}/0.parquet", f"{days}/2.parquet"]
    assert "is in the store already" in caplog.text
    with pytest.raises(DataError, match=r"is a copy of .*0\.parquet"):
        store.append(shutil.copy(days / "0.parquet", tmp_path / "copy.parquet"))
    store.append(day(7))
    with pytest.raises(DataError, match="these very rows"):
        store.append(day(7))
    pq.write_table(day(9), days / "0.parquet")
    with pytest.raises(DataError, match=r"has changed\. Update the store"):
        store.append(days / "0.parquet")
    assert ooboost.open_store(store.path).n_rows == 1_200


def test_new_levels_classes_and_values_are_reported_and_learned(store):
    new = {
        "x": [-5, 3, 99, 99] * 50,
        "level": ["!", "3"] * 100,
        "w": [1] * 200,
        "y": ["0", "c"] * 100,
    }
    changes = store.append(new)
    assert (changes.new_levels, changes.new_classes) == ({"level": ["!"]}, ["0"])
    assert changes.outside_bins == {"x": 150}
    assert "New levels of 'level': '!'" in str(changes)
    model = ooboost.train(store.path, n_estimators=30)
    assert model.predict(new, "label").tolist()[::2] == ["0"] * 100
    assert (model.predict(day(0), "label") != "0").all()


def test_levels_can_outgrow_a_byte(tmp_path):
    def table(codes):
        return {"level": codes.astype(str), "y": codes % 2 * 1.0}

    store = ooboost.prepare(table(np.arange(2_000) % 200), tmp_path / "store", "y")
    store.append(table(np.arange(4_000) % 400))
    model = ooboost.train(
        store, objective="squared_error", cat_smooth=1, learning_rate=0.5, n_estimators=100
    )
    np.testing.assert_allclose(model.predict(table(np.arange(400))), np.arange(400) % 2, atol=0.05)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda table: table.drop_columns("x"), "'x'"),
        (lambda table: table.set_column(0, "x", pa.array(["12x"] * 400)), "'12x'"),
        (lambda table: table.set_column(3, "y", pa.nulls(400, pa.string())), "is missing in 400"),
    ],
)
def test_a_bad_file_changes_nothing(store, days, change, message):
    (store.path / "ooboost.lock").touch()
    before = {path: path.read_bytes() for path in store.path.iterdir()}
    (days / "0.parquet").unlink()
    pq.write_table(change(day(1)), days / "1.parquet")
    with pytest.raises(DataError, match=message):
        store.update()
    assert before == {path: path.read_bytes() for path in store.path.iterdir()}
    assert ooboost.train(store, n_estimators=1).ensemble.forest.statistics["n_rows"][0] == 800


def test_a_store_of_a_table_has_nothing_to_update_from(tmp_path):
    with pytest.raises(ParameterError, match="needs local files"):
        ooboost.prepare(day(0), tmp_path / "store", "y").update()


def test_writers_take_turns_and_readers_see_whole_states(store):
    def work(index):
        with ooboost.open_store(store.path) as own:
            if index % 2:
                return own.append(day(index)).n_rows
            return ooboost.train(own, n_estimators=1).ensemble.forest.statistics["n_rows"][0]

    with ThreadPoolExecutor(6) as pool:
        counts = list(pool.map(work, range(60)))
    assert sorted(counts[1::2]) == list(range(1_200, 13_200, 400))
    assert all(count % 400 == 0 for count in counts)
    assert len(list(store.path.glob("*.codes"))) <= 24


def test_a_store_of_version_1_can_grow(tmp_path):
    saved = ROOT / "tests" / "model" / "saved" / "v1"
    store = ooboost.open_store(shutil.copytree(saved / "store", tmp_path / "store"))
    n_rows = store.n_rows
    assert store.append(saved / "rows.csv").n_rows > n_rows
    more = ooboost.train(store.path, init_model=saved / "model.oob", n_estimators=2)
    assert more.n_rounds == ooboost.load(saved / "model.oob").n_rounds + 2


def grow_and_score(path):
    ooboost.open_store(path).append(mixed_table(200, seed=1))
    ooboost.train(path, n_estimators=2, checkpoint=path.parent / "saved").predict(mixed_table(9))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_can_append_and_train(tmp_path):
    store = ooboost.prepare(mixed_table(20_000), tmp_path / "store", "y")
    ooboost.train(store, n_estimators=2, n_threads=2)
    child = multiprocessing.get_context("fork").Process(target=grow_and_score, args=[store.path])
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


@pytest.mark.parametrize(
    ("first", "later", "options"),
    [
        ("x,y\n25/01/2024,1\n26/01/2024,2\n", "x,y\n04/03/2024,3\n", {}),
        ('x,y\n"1.101,5",1\n"3,5",2\n', "x,y\n1.101,3\n", {}),
        ("x;y\n1,5;1\n2,5;2\n", "x;y\n1,100;3\n", {}),
        ("x,z,y\n1,a,1\n2,b,2\n", "x,z,y\n1,02,5\n3,03,3\n", {"where": "z <> '02'"}),
    ],
)
def test_new_csv_files_are_read_as_they_would_be_beside_the_first(tmp_path, first, later, options):
    (days := tmp_path / "days").mkdir()
    (days / "1.csv").write_text(first)
    store = ooboost.prepare(days, tmp_path / "store", "y", tree_method="exact", **options)
    (days / "2.csv").write_text(later)
    assert ooboost.open_store(store.path).update().n_rows == 3
    fit = {"tree_method": "exact", "n_estimators": 1, "reg_lambda": 0}
    models = ooboost.train(store.path, **fit), ooboost.train(days, "y", **options, **fit)
    assert sorted(splits_of(models[0])["threshold"]) == sorted(splits_of(models[1])["threshold"])


def test_an_appended_file_that_joins_the_folder_counts_once(store, days, tmp_path, caplog):
    pq.write_table(day(3), late := tmp_path / "late.parquet")
    with pytest.raises(DataError, match="is a copy of"):
        store.append([late, shutil.copy(late, tmp_path / "again.parquet")])
    store.append(late)
    late.rename(days / "3.parquet")
    assert store.update().n_rows == 1_200
    shutil.copy(days / "3.parquet", days / "3 (copy).parquet")
    assert store.update().n_rows == 1_600
    assert "count twice" in caplog.text


def test_files_that_were_named_can_go_and_be_emptied(days, tmp_path):
    store = ooboost.prepare(sorted(days.iterdir()), tmp_path / "store", "y")
    (more := tmp_path / "more").mkdir()
    for seed in (3, 4, 5):
        pq.write_table(day(seed), more / f"{seed}.parquet")
    store.append(more)
    (days / "0.parquet").unlink()
    (more / "3.parquet").write_bytes(b"")
    assert store.update().n_rows == store.update().n_rows == 1_200
    store.update([days, more])
    (more / "4.parquet").unlink()
    assert store.update().n_rows == 800

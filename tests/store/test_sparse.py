"""Sparse data, from a matrix or a file to scores."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.datasets import dump_svmlight_file, load_svmlight_file

import ooboost
from ooboost.store import cuts, listing, packing, roles
from tests.tables import REAL_DATA, make_booster, margins_of, needs_real_data, saved_bytes


def sparse_rows(n_rows, n_columns=60, seed=0):
    """Columns from full to empty, with flags, negative values, gaps and an infinity."""
    random = np.random.default_rng(seed)
    is_listed = random.random((n_rows, n_columns)) < np.r_[1, 0.5, 0, np.full(n_columns - 3, 0.03)]
    values = random.normal(size=(n_rows, n_columns)).round(2)
    values[:, 5::7] = 1
    dense = np.where(is_listed, values, 0)
    labels = dense @ np.random.default_rng(0).normal(0, 3, n_columns) + random.normal(size=n_rows)
    dense[random.random(n_rows) < 0.01, 4], dense[0, 6] = np.nan, np.inf
    return dense, labels


@settings(max_examples=30)
@given(
    seed=st.integers(0, 999),
    n_rows=st.sampled_from([40, 700, 40_000]),
    missing=st.sampled_from([None, 0, {"f3": 0}, 1]),
    policy=st.sampled_from(["depthwise", "leafwise"]),
    page_entries=st.sampled_from([1, 500, 1 << 21]),
)
def test_listed_and_tiled_and_sparse_and_dense_give_one_model(
    monkeypatch, tmp_path, seed, n_rows, missing, policy, page_entries
):
    n_rows = n_rows if seed % 8 == 0 else min(n_rows, 700)
    dense, labels = sparse_rows(n_rows, seed=seed)
    held, held_labels = sparse_rows(99, seed=seed + 1)
    weights = np.arange(n_rows) % 3 + 0.5 * (seed % 2)
    options = {"missing": missing, "grow_policy": policy, "n_estimators": 2, "weight": weights}

    def trained(form, least_saved_bytes):
        with monkeypatch.context() as patch:
            patch.setattr(packing, "_LEAST_SAVED_BYTES", least_saved_bytes)
            patch.setattr(listing, "MAX_PAGE_ENTRIES", max(page_entries, n_rows // 50))
            valid = {"same": (form(held), held_labels), "dense": (held, held_labels)}
            valid["sparse"] = (scipy.sparse.csr_array(held), held_labels)
            model = ooboost.train(form(dense), labels, valid=valid, **options)
        return saved_bytes(model, tmp_path), model.predict(form(held)).tolist()

    expected = trained(np.asarray, 10**9)
    assert trained(np.asarray, 0) == expected
    assert trained(scipy.sparse.csr_array, 0) == expected
    assert trained(scipy.sparse.csc_matrix, 10**9) == expected


@pytest.mark.parametrize("n_threads", [1, 3])
def test_many_pages_of_narrow_cells_give_the_scored_margins(tmp_path, monkeypatch, n_threads):
    monkeypatch.setattr(listing, "MAX_PAGE_ENTRIES", 50_000)
    monkeypatch.setattr(roles, "_BATCH_SIZES", (300_000,))
    dense, labels = sparse_rows(150_000)
    matrix = scipy.sparse.csr_array(dense)
    ooboost.prepare(matrix, tmp_path / "store", labels > 0).close()
    store = ooboost.open_store(tmp_path / "store")
    assert len(store.segments[0].layout.listed) > 40
    trainer = make_booster(store, n_estimators=4, grow_policy="leafwise", n_threads=n_threads)
    model = ooboost.Model(*trainer.run())
    np.testing.assert_array_equal(model.predict(matrix, "margin"), margins_of(trainer.shard)[:, 0])
    monkeypatch.setattr(packing, "_LEAST_SAVED_BYTES", 10**9)
    tiled = ooboost.train(dense, labels > 0, n_estimators=4, grow_policy="leafwise")
    assert saved_bytes(tiled, tmp_path) == saved_bytes(model, tmp_path)


@pytest.mark.parametrize("blank", [0.0, None])
def test_a_dense_file_that_is_mostly_blank_costs_its_other_cells(tmp_path, blank):
    random = np.random.default_rng(0)
    is_blank = random.random((200, 20_000)) > 0.01
    values = np.where(is_blank, blank, random.normal(size=is_blank.shape))
    columns = {f"x{index}": pa.array(each, pa.float64()) for index, each in enumerate(values)}
    pq.write_table(pa.table({**columns, "y": random.normal(size=20_000)}), tmp_path / "a.parquet")
    with ooboost.prepare(tmp_path / "a.parquet", tmp_path / "store", "y") as store:
        assert store.segments[0].codes_bytes < 7 * (~is_blank).sum() + 5 * 20_000


def test_thin_features_share_a_bounded_number_of_bins(tmp_path, monkeypatch):
    monkeypatch.setattr(cuts, "_THIN_WORTH", 4)
    random = np.random.default_rng(0)
    dense = random.normal(size=(9_000, 50)) * (random.random((9_000, 50)) < 0.05)
    dense[:, 0] = random.normal(size=9_000)
    with ooboost.prepare(dense, tmp_path / "store", dense[:, 0]) as store:
        assert store.bins.counts[0] > 250
        assert 800 < (store.bins.counts[1:] - 1).sum() <= 4 * 255


def test_a_very_wide_matrix_finds_its_few_useful_columns():
    random = np.random.default_rng(0)
    columns = np.column_stack([random.integers(4, size=2_000) * 70_000, np.arange(2_000) * 99 + 1])
    entries = (np.ones(4_000), columns.ravel(), np.arange(0, 4_001, 2))
    matrix = scipy.sparse.csr_array(entries, shape=(2_000, 1 << 18))
    model = ooboost.train(matrix, columns[:, 0] > 99_999, n_estimators=3, memory="500MB")
    assert (model.predict(matrix, "label") == (columns[:, 0] > 99_999)).all()


def test_a_libsvm_file_is_its_matrix(tmp_path):
    dense, labels = sparse_rows(500)
    dense = np.nan_to_num(dense, posinf=9)
    dump_svmlight_file(dense, labels > 0, str(tmp_path / "rows.txt"))
    dump_svmlight_file(dense[:9, :20], labels[:9] > 0, str(tmp_path / "narrow.txt"))
    dump_svmlight_file(dense, labels > 0, str(tmp_path / "from-1.txt"), zero_based=False)
    from_file = ooboost.train(tmp_path / "rows.txt", n_estimators=5, valid=tmp_path / "narrow.txt")
    from_matrix = ooboost.train(scipy.sparse.csr_array(dense), labels > 0, n_estimators=5)
    expected = from_matrix.predict(dense)
    for model in (from_file, from_matrix):
        np.testing.assert_array_equal(model.predict(tmp_path / "rows.txt"), expected)
        np.testing.assert_array_equal(model.predict(scipy.sparse.coo_array(dense)), expected)
    dense[:, 20:] = 0
    narrow = from_matrix.predict(tmp_path / "narrow.txt")
    np.testing.assert_array_equal(narrow, from_matrix.predict(dense[:9]))
    with pytest.raises(ooboost.DataError, match="never shifted"):
        from_matrix.predict(tmp_path / "from-1.txt")


@needs_real_data
def test_the_mushrooms_are_told_apart():
    folder = REAL_DATA / "as-published"
    model = ooboost.train(folder / "agaricus.txt.train", n_estimators=100)
    matrix, labels = load_svmlight_file(folder / "agaricus.txt.test", zero_based=True)
    assert (model.predict(folder / "agaricus.txt.test", "label") == labels).all()
    assert (model.predict(matrix, "label") == labels).all()

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ooboost
from ooboost._ext.binning import Binner
from ooboost.readers import Levels
from ooboost.schema import Feature
from ooboost.store import levels
from ooboost.store.bins import Bins
from ooboost.store.columns import Columns
from ooboost.store.cuts import thresholds_between
from ooboost.store.packing import Occupancy, pack_layout
from ooboost.store.sample import RowSample
from tests.tables import fit_exactly, splits_of


@pytest.fixture
def cuts_of(tmp_path):
    def cuts(column, **options):
        labels = np.arange(len(column)) % 2
        with ooboost.prepare({"x": column}, tmp_path / "store", labels, **options) as store:
            return store.bins.cuts_of(0)

    return cuts


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=2, unique=True))
def test_a_threshold_separates_its_neighbours(values):
    values = np.sort(values)
    found = thresholds_between(values[:-1], values[1:])
    assert ((values[:-1] < found) & (found <= values[1:])).all()


@given(
    st.lists(st.floats(width=32, allow_nan=False, allow_infinity=False), min_size=2, unique=True)
)
def test_float32_thresholds_lie_halfway_between_adjacent_numbers(values):
    values = np.sort(values)
    found = thresholds_between(values[:-1], values[1:])
    nearest = found.astype(np.float32)
    other = np.nextafter(nearest, np.where(nearest < found, np.inf, -np.inf).astype(np.float32))
    assert (found == (nearest.astype(float) + other) / 2).all()
    assert ((values[:-1] < found) & (found < values[1:])).all()


@given(
    seed=st.integers(0, 999), max_bins=st.sampled_from([2, 3, 4, 16, 255]), power=st.integers(0, 4)
)
def test_cuts_are_sorted_few_enough_and_leave_no_bin_empty(cuts_of, seed, max_bins, power):
    random = np.random.default_rng(seed)
    shares = random.random(400) ** (4**power)
    column = random.choice(np.r_[-np.inf, np.arange(398), np.inf], 3_000, p=shares / shares.sum())
    cuts = cuts_of(column, max_bins=max_bins)
    assert len(cuts) < max_bins
    assert (cuts[1:] > cuts[:-1]).all()
    assert np.bincount(np.searchsorted(cuts, column, "right"), minlength=len(cuts) + 1).all()


@given(
    st.lists(st.floats(allow_nan=False), min_size=20, max_size=400, unique=True),
    st.sampled_from([np.float64, np.float32]),
)
def test_binning_equals_a_binary_search(values, dtype):
    with np.errstate(over="ignore"):
        cuts = np.unique(np.array(values).astype(dtype)).astype(float)
        column = np.r_[cuts, np.nextafter(cuts, -np.inf), 0.0, -0.0, np.inf, -np.inf, np.nan]
    bins = Bins([Feature("x", "number")], cuts, np.array([len(cuts)]))
    layout = pack_layout(bins, Occupancy(np.ones(1, bool), np.zeros(1, int), np.ones(1)))
    page = np.zeros((layout.row_bytes, 1024), np.uint8)
    columns = Columns(len(column), [column], np.zeros(1, np.int32))
    Binner(layout.placements, bins, np.zeros(1, bool)).fill(columns, page, 0, 1)
    codes = page.ravel().view(f"u{layout.row_bytes}")[: len(column)]
    assert codes.tolist() == [*np.searchsorted(cuts, column[:-1], "right"), len(cuts) + 1]


def test_a_value_in_one_row_of_many_gets_its_bin(cuts_of):
    column = np.arange(900_000) % 3.0
    column[654_321] = 1.5
    assert cuts_of(column) == pytest.approx([0.5, 1.25, 1.75])


def test_a_repeated_value_takes_one_bin_and_leaves_the_rest_to_others(cuts_of):
    column = np.random.default_rng(0).normal(size=100_000)
    column[:90_000] = 0
    cuts = cuts_of(column)
    bins = np.searchsorted(cuts, column, "right")
    assert len(cuts) > 245
    assert (bins == bins[0]).sum() == 90_000


def test_sorted_rows_and_long_tails_get_their_share(cuts_of):
    column = np.sort(np.random.default_rng(0).lognormal(size=600_000))
    counts = np.bincount(np.searchsorted(cuts_of(column), column, "right"))
    assert counts.max() < 2 * counts.mean()
    assert counts[-1] < counts.mean() / 4


@pytest.mark.parametrize(("batch", "known"), [(1_000, 0), (77_777, 0), (500_000, 500_000)])
def test_the_sample_does_not_depend_on_batches(batch, known):
    def sampled(size, least_rows):
        sample = RowSample(1, 255, 0, least_rows)
        for rows in np.array_split(np.arange(500_000), range(size, 500_000, size)):
            sample.add(Columns(len(rows), [rows], np.zeros(1, np.int32)), 2)
        sample.close(2)
        return sample.column(0)

    np.testing.assert_array_equal(sampled(batch, known), sampled(500_000, 0))


def test_infinities_are_extreme_values_and_nan_and_null_are_missing():
    x = pa.array([-np.inf, 0, 1, np.inf, np.nan, None])
    model = fit_exactly({"x": x}, [1, 2, 3, 4, 5, 5])
    assert model.predict({"x": x}) == pytest.approx([1, 2, 3, 4, 5, 5])
    assert model.predict({"x": [-1e300, 1e300]}) == pytest.approx([2, 3])


def test_empty_and_constant_columns_are_kept_and_never_split():
    columns = {"empty": [np.nan] * 4, "same": [7] * 4, "text": ["a"] * 4, "x": [1, 2, 3, 4]}
    columns["no text"] = pa.array([None] * 4, pa.string())
    model = fit_exactly(columns, [1, 2, 4, 8])
    assert model.feature_names == list(columns)
    assert set(splits_of(model)["feature"]) == {3}


def test_float32_prices_score_the_same_from_csv(tmp_path):
    prices = (np.arange(1, 3_000) / 100).astype(np.float32)
    model = fit_exactly({"price": prices[::2]}, np.arange(len(prices[::2])) % 7, max_bins=4_000)
    pyarrow.csv.write_csv(pa.table({"price": prices}), tmp_path / "prices.csv")
    np.testing.assert_array_equal(
        model.predict(tmp_path / "prices.csv"), model.predict({"price": prices})
    )


def test_large_integer_ids_are_levels_in_their_own_right():
    ids = {"id": np.array([2**31 + 5, 2**53, 2**53 + 1])}
    assert fit_exactly(ids, [1, 2, 3], categorical="id").predict(ids) == pytest.approx([1, 2, 3])


def test_levels_match_by_value_and_unseen_ones_are_missing(caplog):
    caplog.set_level("INFO", "ooboost")
    model = fit_exactly({"level": ["a", "b", "c", None]}, [1, 2, 3, 4])
    assert model.predict({"level": ["c", "b", "new", None]}) == pytest.approx([3, 2, 4, 4])
    assert "'level': 25% of rows" in caplog.text


@pytest.mark.parametrize("batch_rows", [70, 999, 9_000])
def test_common_levels_survive_any_number_of_ids_before_them(monkeypatch, caplog, batch_rows):
    monkeypatch.setattr(levels, "MAX_LEVELS", 1_000)
    monkeypatch.setattr(levels, "_EPOCH_ROWS", 512)
    rows = np.arange(9_000)
    ids = np.where((rows < 5_000) | (rows % 5 > 0), rows.astype(str), "common")
    table = pa.table({"id": ids, "y": ids == "common"})
    model = ooboost.train(
        iter(table.to_batches(batch_rows)), "y", learning_rate=1, n_estimators=100
    )
    assert model.ensemble.schema.features[0].levels == ("common",)
    assert "'id' has over 1,000 levels" in caplog.text
    assert model.predict({"id": ["common", "17"]}) == pytest.approx([1, 0], abs=0.01)


@given(seed=st.integers(0, 99), batch_rows=st.integers(1, 400))
def test_the_levels_kept_do_not_depend_on_batches(monkeypatch, seed, batch_rows):
    monkeypatch.setattr(levels, "MAX_LEVELS", 20)
    monkeypatch.setattr(levels, "_EPOCH_ROWS", 32)
    texts = pa.array(np.random.default_rng(seed).zipf(1.2, 400).astype(str))

    def collected(size):
        collector = levels.LevelCollector()
        for start in range(0, 400, size):
            part = texts[start : start + size].dictionary_encode()
            collector.add(Levels(part.indices.to_numpy(), part.dictionary))
        return collector.finish(keep_rare=True)

    assert collected(batch_rows) == collected(400)

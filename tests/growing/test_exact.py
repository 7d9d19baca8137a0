"""Exact splits. The naive grower in test_grower.py checks them too."""

import numpy as np
import pyarrow.parquet as pq
import pytest
import scipy.sparse
import xgboost

import ooboost
from tests.tables import fit_exactly, mixed_table, splits_of


@pytest.mark.parametrize("objective", ["squared_error", "binary"])
def test_margins_equal_xgboosts(objective):
    random = np.random.default_rng(0)
    matrix = random.normal(size=(20_000, 8)).astype(np.float32)
    labels = np.sin(3 * matrix[:, 0]) + matrix[:, 1] * matrix[:, 2] + random.normal(size=20_000)
    labels = (labels > 0) * 1.0 if objective == "binary" else labels.astype(np.float32)
    matrix[random.random(matrix.shape) < 0.1] = np.nan
    # Without weights, a first round has exact ties, which XGBoost breaks in another way.
    weights = random.uniform(0.5, 1.5, 20_000).astype(np.float32)
    ours = ooboost.train(
        matrix, labels, weight=weights, tree_method="exact", n_estimators=20, intercept=0
    )
    theirs = xgboost.train(
        {"tree_method": "exact", "eta": 0.1}
        | (
            {"objective": "binary:logistic", "base_score": 0.5}
            if objective == "binary"
            else {"base_score": 0}
        ),
        rows := xgboost.DMatrix(matrix, labels, weight=weights),
        20,
    )
    differences = np.abs(ours.predict(matrix, "margin") - theirs.predict(rows, output_margin=True))
    assert (differences < 1e-4).mean() >= 0.99


@pytest.mark.parametrize("n_rows", [5_000, 100_000])
@pytest.mark.parametrize(
    "options",
    [{}, {"grow_policy": "leafwise", "subsample": 0.5, "monotone_constraints": {"x": 1}}],
)
def test_the_bins_do_not_matter(n_rows, options):
    table = mixed_table(n_rows)
    forests = [
        ooboost.train(
            table, "y", tree_method="exact", n_estimators=3, max_bins=bins, **options
        ).ensemble.forest
        for bins in (2, 255, 4_000)
    ]
    assert len({each.nodes.tobytes() + each.values.tobytes() for each in forests}) == 1


def test_sparse_rows_give_the_dense_model_and_keep_only_their_entries(tmp_path):
    matrix = scipy.sparse.random(4_000, 1_200, 0.02, "csr", rng=0)
    matrix.data -= 0.3
    labels = np.asarray(matrix[:, :30].sum(axis=1)).ravel()
    store = ooboost.prepare(matrix, tmp_path / "store", labels, tree_method="exact", max_bins=4)
    assert next(store.path.glob("*.values")).stat().st_size < 12 * matrix.nnz
    dense = ooboost.train(matrix.toarray(), labels, tree_method="exact", n_estimators=3)
    np.testing.assert_array_equal(
        ooboost.train(store, n_estimators=3).predict(matrix), dense.predict(matrix)
    )


def test_a_threshold_lies_halfway_between_the_nodes_own_values():
    columns = {"side": [0, 0, 1, 1], "x": [1e-3, 10.0, 2.0, 3.0]}
    model = fit_exactly(columns, [0, 2, 100, 100], tree_method="exact")
    assert splits_of(model)["threshold"] == pytest.approx([0.5, 5.0005])


def test_infinities_and_the_closest_numbers_are_parted():
    x = np.array([-np.inf, -1e308, -5e-324, 0, 1, np.nextafter(1, 2), np.inf, np.nan])
    model = fit_exactly({"x": x}, np.arange(8), tree_method="exact", max_bins=2)
    assert model.predict({"x": x}) == pytest.approx(np.arange(8), abs=1e-6)


def test_a_store_for_exact_serves_hist_and_follows_any_model(tmp_path):
    table = mixed_table(9_000)
    store = ooboost.prepare(table, tmp_path / "store", "y", tree_method="exact")
    models = [
        ooboost.train(each, "y", tree_method="hist", n_estimators=3) for each in (store, table)
    ]
    np.testing.assert_array_equal(models[0].predict(table), models[1].predict(table))
    other = ooboost.train(mixed_table(8_000, seed=1), "y", n_estimators=3)
    more = [ooboost.train(each, init_model=other, n_estimators=2) for each in (store, table)]
    np.testing.assert_array_equal(more[0].predict(table), more[1].predict(table))


def test_a_store_without_raw_numbers_is_refused(tmp_path):
    pq.write_table(mixed_table(100), tmp_path / "rows.parquet")
    store = ooboost.prepare(tmp_path / "rows.parquet", tmp_path / "store", "y")
    with pytest.raises(ooboost.ParameterError, match="Prepare it with tree_method='exact'"):
        ooboost.train(store, tree_method="exact")

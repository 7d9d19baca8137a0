"""The same rows and parameters give the same model, bit for bit, however the job is run."""

import dataclasses

import numpy as np
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

import ooboost
from ooboost.boosting import plan
from ooboost.growing.grower import Room
from ooboost.params import ROLES
from ooboost.store import roles
from ooboost.store.spool import Spool
from tests.tables import (
    METHODS,
    SAMPLING,
    job_for,
    make_booster,
    margins_of,
    mixed_table,
    saved_bytes,
    stream_from,
)

N_ROWS = 200_000


def prepare_for(options, data, path):
    return ooboost.prepare(
        data, path, **{name: options.get(name) for name in (*ROLES, "tree_method")}
    )


@pytest.fixture(
    scope="module",
    params=[
        ("binary", "gbtree", {"max_depth": 7, "weight": None}),
        ("squared_error", "gbtree", {"grow_policy": "leafwise", "max_leaves": 70, "weight": None}),
        ("multiclass", "friedman", {"grow_policy": "leafwise"}),
        ("binary", "gbtree", {"grow_policy": "leafwise", **SAMPLING, "subsample": 0.1}),
        ("poisson", "dart", {"tree_method": "exact", "metrics": "gini", "min_child_samples": 30}),
        ("multiclass", "forest", {"max_depth": 5}),
        ("huber", "gbtree", {"subsample": 0.5, "sampling_method": "gradient"}),
        ("lambdarank", "gbtree", {"weight": None}),
    ],
    ids=lambda each: " ".join(each[:2]),
)
def job(request, tmp_path_factory):
    """A table, and a function that says whether some way of training gives the usual model."""
    objective, booster, own = request.param
    folder = tmp_path_factory.mktemp(objective)
    table, options = job_for(objective, N_ROWS, 0, booster)
    options |= {"n_estimators": 3, "valid": job_for(objective, 70_000, 1, booster)[0], **own}
    expected = saved_bytes(ooboost.train(table, n_threads=2, **options), folder)

    def gives_the_model(data=table, **more):
        return saved_bytes(ooboost.train(data, **options, **more), folder) == expected

    return table, options, gives_the_model


@pytest.mark.parametrize("n_threads", [1, 3, 8])
def test_threads(job, n_threads):
    assert job[2](n_threads=n_threads)


@pytest.mark.parametrize(
    ("n_slots", "n_builds", "resident_bytes", "streamed"),
    [(2, 2, 0, 0), (9, 3, 5_000_000, 0), (40, 2, 10**9, 0), (9, 4, 0, 2), (99, 40, 10**9, 4)],
)
def test_memory_plans(job, monkeypatch, n_slots, n_builds, resident_bytes, streamed):
    if streamed:
        stream_from(monkeypatch, streamed)
    make_plan = plan.make_plan
    tight = {
        "room": Room(n_slots, n_builds, 1_000, 500 * n_slots),
        "span_bytes": resident_bytes,
        "resident_bytes": [resident_bytes] * 2,
    }

    def make_tight_plan(*arguments):
        usual = make_plan(*arguments)
        drawn_bytes = usual.drawn_bytes and resident_bytes
        return dataclasses.replace(usual, window_bytes=1, drawn_bytes=drawn_bytes, **tight)

    monkeypatch.setattr(plan, "make_plan", make_tight_plan)
    assert job[2]()


def test_file_boundaries(job, tmp_path):
    table, options, gives_the_model = job
    stops = [1, 1, 777, 65_537, 66_000, 199_999, N_ROWS]
    for index, (start, stop) in enumerate(zip([0, *stops], stops, strict=False)):
        pq.write_table(table[start:stop], tmp_path / f"{index}.parquet", row_group_size=9_000)
    assert gives_the_model(tmp_path)
    prepare_for(options, tmp_path, tmp_path / ".store").close()
    assert gives_the_model(tmp_path / ".store")


@pytest.mark.parametrize("allowance", [0, 3_000_000])
@pytest.mark.parametrize("is_one_shot", [False, True])
def test_small_batches_that_are_spooled_or_read_again(job, monkeypatch, allowance, is_one_shot):
    table, _, gives_the_model = job
    start = Spool.__init__
    monkeypatch.setattr(roles, "_BATCH_SIZES", (100_000,))
    monkeypatch.setattr(Spool, "__init__", lambda self, _, *a, **k: start(self, allowance, *a, **k))
    assert gives_the_model(iter(table.to_batches(30_000)) if is_one_shot else table)


def test_a_prepared_store(job, tmp_path):
    table, options, gives_the_model = job
    prepare_for(options, table, tmp_path / "store").close()
    assert gives_the_model(tmp_path / "store")


def test_kinds_of_table(tmp_path):
    import polars

    table = mixed_table(5_000).drop_columns("price")
    pyarrow.csv.write_csv(table, tmp_path / "rows.csv")
    kinds = [table, table.to_pandas(), polars.from_arrow(table), tmp_path / "rows.csv"]
    models = [saved_bytes(ooboost.train(each, "y", n_estimators=5), tmp_path) for each in kinds]
    assert len(set(models)) == 1


@pytest.mark.parametrize(
    "own", [{}, {"grow_policy": "leafwise", "subsample": 0.4}], ids=["plain", "sampled"]
)
@pytest.mark.parametrize(("booster", "objective"), METHODS)
def test_scoring_the_training_rows_gives_the_training_margins(tmp_path, booster, objective, own):
    table, options = job_for(objective, 70_000 if objective == "binary" else 3_000, 0, booster)
    trainer = make_booster(
        prepare_for(options, table, tmp_path / "store"), n_estimators=5, **options, **own
    )
    ooboost.Model(*trainer.run()).save(tmp_path / "model.oob")
    model = ooboost.load(tmp_path / "model.oob")
    sums, ensemble = margins_of(trainer.shard).T, model.ensemble
    expected = ensemble.objective.margins(sums, ensemble.origin.intercept, 5).T
    np.testing.assert_array_equal(model.predict(table, "margin").reshape(len(table), -1), expected)


def test_rows_of_weight_zero_move_nothing(tmp_path):
    table = mixed_table(3_000, "squared_error")
    extra = mixed_table(10, "squared_error", seed=5).to_pydict()
    extra |= {"w": [0.0] * 10, "y": [50_000.0] * 10, "x": [1e9] * 10, "shop": ["new"] * 10}
    padded = pyarrow.concat_tables([table[:99], pyarrow.table(extra, table.schema), table[99:]])
    models = [ooboost.train(each, "y", weight="w", n_estimators=5) for each in (table, padded)]
    assert saved_bytes(models[0], tmp_path) == saved_bytes(models[1], tmp_path)

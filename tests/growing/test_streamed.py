"""Streamed sweeps and copied samples give the very model that ordered sweeps give."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ooboost
from ooboost.growing.streamed import StreamedShard
from ooboost.store import drawn_rows
from tests.tables import METHODS, job_for, make_booster, mixed_table, saved_bytes, stream_from


@settings(max_examples=40)
@given(
    st.sampled_from(METHODS),
    st.sampled_from([{"max_depth": 1}, {"max_depth": 7}, {"grow_policy": "leafwise"}]),
    st.sampled_from([1.0, 0.7, 0.3, 0.001]),
    st.sampled_from([1, 25]),
    st.sampled_from([2, 5]),
    st.integers(200, 5_000),
)
def test_any_method(tmp_path_factory, method, size, subsample, min_child_samples, n_nodes, n_rows):
    table, options = job_for(method[1], n_rows, n_rows, method[0])
    options |= size | {"subsample": subsample, "min_child_samples": min_child_samples}
    if subsample < 1 and n_rows % 2 and method[0] not in ("forest", "adaboost"):
        options["sampling_method"] = "gradient"
    folder = tmp_path_factory.mktemp("streamed")
    expected = saved_bytes(ooboost.train(table, n_estimators=3, **options), folder)
    with pytest.MonkeyPatch.context() as patch:
        stream_from(patch, n_nodes)
        assert saved_bytes(ooboost.train(table, n_estimators=3, **options), folder) == expected


@pytest.mark.parametrize("n_columns", [5, 12, 20, 28, 36, 70])
def test_any_number_of_tiles(tmp_path, monkeypatch, n_columns):
    matrix = np.random.default_rng(0).normal(size=(40_000, n_columns))
    store = ooboost.prepare(matrix, tmp_path / "store", np.sin(matrix).sum(axis=1))
    expected = saved_bytes(ooboost.train(store, n_estimators=2), tmp_path)
    stream_from(monkeypatch, 2)
    booster = make_booster(store, n_estimators=2)
    assert isinstance(booster.shard, StreamedShard)
    assert saved_bytes(ooboost.Model(*booster.run()), tmp_path) == expected


@pytest.mark.parametrize(("subsample", "slack"), [(1.0, 1.1), (0.4, 1.1), (0.4, 0.5)])
def test_several_layouts_and_a_sample_without_room(tmp_path, monkeypatch, subsample, slack):
    store = ooboost.prepare(mixed_table(30_000).drop_null(), tmp_path / "store", "y")
    store.append(mixed_table(20_000, seed=1))
    assert len({segment.layout for segment in store.segments}) == 2
    options = {"n_estimators": 3, "subsample": subsample, "grow_policy": "leafwise"}
    expected = saved_bytes(ooboost.train(store, **options), tmp_path)
    stream_from(monkeypatch, 2)
    monkeypatch.setattr(drawn_rows, "_SLACK", slack)
    assert saved_bytes(ooboost.train(store, **options), tmp_path) == expected

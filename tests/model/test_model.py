import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import ooboost
from ooboost.model import scorer
from ooboost.store import roles
from tests.tables import OBJECTIVES, mixed_table, splits_of


@pytest.fixture(scope="module", params=OBJECTIVES)
def trained(request):
    table = mixed_table(3_000, request.param)
    return table, ooboost.train(table, "y", n_estimators=5)


def naive_leaf(tree, features, row):
    index = 0
    while (node := tree.nodes[index])["left"]:
        feature = features[node["feature"]]
        value, goes_left = row[feature.name], bool(node["missing_left"])
        if feature.levels is None:
            goes_left = goes_left if value is None else value < node["threshold"]
        elif value in feature.levels:
            sets = tree.level_sets[node["levels_start"] :][: 2 * node["level_bytes"]]
            left, right = np.unpackbits(sets, bitorder="little").reshape(2, -1)
            code = feature.levels.index(value)
            goes_left = bool(left[code] or (goes_left and not right[code]))
        index = node["left"] + (not goes_left)
    return index


def test_scores_equal_a_naive_walk(trained):
    model, rows = trained[1], mixed_table(300, seed=9)
    ensemble, forest = model.ensemble, model.ensemble.forest
    margins = np.tile(ensemble.origin.intercept, (300, 1))
    for index, leaves in enumerate(model.predict(rows, "leaf").T):
        tree = forest[index]
        expected = [naive_leaf(tree, ensemble.schema.features, row) for row in rows.to_pylist()]
        assert leaves.tolist() == expected
        margins[:, tree.output] += tree.values[expected, 0]
    np.testing.assert_array_equal(model.predict(rows, "margin"), margins.squeeze())
    responses = {
        "squared_error": margins,
        "binary": 1 / (1 + np.exp(-margins)),
        "multiclass": np.exp(margins) / np.exp(margins).sum(axis=1, keepdims=True),
    }
    np.testing.assert_allclose(
        model.predict(rows), responses[model.objective].squeeze(), rtol=1e-14
    )


def test_columns_are_found_by_name(trained):
    table, model = trained
    shuffled = table.select(table.column_names[::-1]).append_column("extra", table["x"])
    np.testing.assert_array_equal(model.predict(shuffled), model.predict(table))
    with pytest.raises(ooboost.DataError, match="'count'"):
        model.predict(table.drop_columns("count"))


@pytest.mark.parametrize("name", ["scores.parquet", "scores.csv"])
def test_streamed_scores_are_in_input_order(trained, tmp_path, monkeypatch, name):
    table, model = trained
    monkeypatch.setattr(roles, "_BATCH_SIZES", (20_000,))
    table = table.append_column("id", pa.array(np.arange(3_000)[::-1]))
    assert model.predict_to(iter(table.to_batches(700)), tmp_path / name, keep=["id"]) == 3_000
    found = (polars.read_csv if name.endswith("csv") else polars.read_parquet)(tmp_path / name)
    by_class = ["prediction_low", "prediction_mid", "prediction_top"]
    assert found.columns == [
        "id",
        *(by_class if model.objective == "multiclass" else ["prediction"]),
    ]
    assert found["id"].to_list() == table["id"].to_pylist()
    np.testing.assert_array_equal(found.drop("id").to_numpy().squeeze(), model.predict(table))
    np.testing.assert_array_equal(model.predict(iter(table.to_batches(700))), model.predict(table))


def test_no_rows_give_no_scores(trained, tmp_path):
    table, model = trained
    assert model.predict(table[:0]).shape == (0, *model.predict(table[:1]).shape[1:])
    assert model.predict_to(table[:0], tmp_path / "none.parquet", keep="shop") == 0
    assert pq.read_table(tmp_path / "none.parquet").column_names[0] == "shop"


def test_a_failure_leaves_the_earlier_output(trained, tmp_path):
    table, model = trained
    (tmp_path / "scores.csv").write_text("earlier")

    def batches():
        yield table
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        model.predict_to(batches(), tmp_path / "scores.csv")
    assert [each.read_text() for each in tmp_path.iterdir()] == ["earlier"]


def test_input_is_never_written_to(trained, tmp_path):
    table, model = trained
    path = tmp_path / "rows.parquet"
    pq.write_table(table, path)
    with pytest.raises(ooboost.ParameterError, match="is an input"):
        model.predict_to(tmp_path, path)
    with pytest.raises(ooboost.ParameterError, match="is not a model"):
        model.save(path)
    assert pq.read_table(path).equals(table)


def test_models_pickle_and_can_be_shared_by_threads(trained):
    table, model = trained
    expected = model.predict(table)
    with ThreadPoolExecutor(3) as pool:
        for scores in pool.map(pickle.loads(pickle.dumps(model)).predict, [table] * 6):
            np.testing.assert_array_equal(scores, expected)


def test_the_model_keeps_its_missing_values_but_not_for_the_target():
    model = ooboost.train({"x": [-1, 0, 5] * 9, "y": [1, -1, 1] * 9}, "y", missing=-1)
    assert model.classes == [-1, 1]
    assert model.predict({"x": [-1]}) == model.predict({"x": [np.nan]})


@pytest.mark.parametrize("to_frame", [pa.Table.to_pandas, polars.from_arrow])
def test_a_series_hides_its_column_only_if_it_is_that_column(to_frame):
    frame = to_frame(mixed_table(100))
    names = ooboost.train(frame, frame["y"], weight=frame["w"] * 2, n_estimators=1).feature_names
    assert "y" not in names
    assert "w" in names


def test_an_array_must_match_the_training_one(trained):
    matrix = np.random.default_rng(0).normal(size=(50, 3))
    with pytest.raises(ooboost.DataError, match="has 3 columns, and training's had 2"):
        ooboost.train(matrix[:, :2], matrix[:, 2], n_estimators=100).predict(matrix)
    assert len(ooboost.train(matrix, "f2", n_estimators=100).predict(matrix[:, :2])) == 50
    with pytest.raises(ooboost.DataError, match="an array has no names"):
        trained[1].predict(matrix)


def test_float32_classes_match_their_decimal_spelling():
    model = ooboost.train({"x": [1, 2], "y": np.float32([0, 0.1])}, "y")
    assert model.evaluate({"x": [1, 2], "y": [0, 0.1]}) == {"logloss": pytest.approx(np.log(2))}


def test_text_labels_come_back_as_they_went_in():
    rows = {"x": [1, 2, 3] * 9, "y": ["True", "FALSE", "Maybe"] * 9}
    model = ooboost.train(rows, "y", valid={"x": [1, 2], "y": ["true", "False"]}, n_estimators=9)
    assert model.predict(rows, "label").tolist() == rows["y"]
    rows["y"] = ["true", "false", "TRUE"] * 9
    assert ooboost.train(rows, "y", n_estimators=1).classes == ["false", "true"]


@pytest.mark.parametrize(
    "options",
    [
        {"max_depth": 8, "max_bins": 2_000, "n_estimators": 40},
        {"grow_policy": "leafwise", "max_leaves": 256, "drop": "shop", "min_child_weight": 0},
        {
            "booster": "forest",
            "objective": "multiclass",
            "max_depth": 7,
            "drop": ["shop", "colour"],
        },
    ],
)
def test_lanes_and_walking_agree(monkeypatch, options):
    kind = options.get("objective", "squared_error")
    model = ooboost.train(mixed_table(9_000, kind), "y", **{"n_estimators": 15, **options})
    rows = mixed_table(3_001, kind, seed=1).to_pydict()
    splits = splits_of(model)
    rows["x"] = np.resize(
        [*splits["threshold"][splits["feature"] == 0], np.inf, -np.inf, np.nan], 3_001
    )
    found = [model.predict(rows, output) for output in ("margin", "leaf")]
    assert model.scorer._n_lanes > 0
    monkeypatch.setattr(scorer, "plan_lanes", lambda *_: None)
    for output, own in zip(("margin", "leaf"), found, strict=True):
        np.testing.assert_array_equal(ooboost.Model(model.ensemble).predict(rows, output), own)

import dataclasses
import shutil
from pathlib import Path

import numpy as np
import pytest

import ooboost
from ooboost.model import ensemble
from tests.tables import mixed_table

SAVED = Path(__file__).parent / "saved"


@pytest.fixture(scope="module")
def trained():
    table = mixed_table(800, "multiclass")
    return table, ooboost.train(table, "y", valid=table, n_estimators=2, max_depth=3)


def test_a_saved_model_is_whole(trained, tmp_path):
    table, model = trained
    model.save(tmp_path / "model.oob")
    loaded = ooboost.load(tmp_path / "model.oob")
    np.testing.assert_array_equal(loaded.predict(table), model.predict(table))
    for name in ("classes", "feature_names", "history", "n_rounds", "objective", "params"):
        assert getattr(loaded, name) == getattr(model, name)


def test_damage_gives_a_clear_error_or_the_right_scores(trained, tmp_path):
    table, model = trained
    path, random, n_refused = tmp_path / "model.oob", np.random.default_rng(0), 0
    model.save(path)
    whole, expected = path.read_bytes(), model.predict(table)
    for trial in range(400):
        damaged, place = bytearray(whole), random.integers(len(whole))
        damaged[place] ^= 1 << random.integers(8)
        path.write_bytes(damaged if trial % 8 else whole[:place])
        try:
            np.testing.assert_array_equal(ooboost.load(path).predict(table), expected)
        except ooboost.FormatError:
            n_refused += 1
    assert n_refused > 350


@pytest.mark.parametrize(
    ("array", "field", "value"),
    [
        ("nodes", "left", 10**6),
        ("nodes", "left", -1),
        ("nodes", "feature", 99),
        ("nodes", "level_bytes", 2**30),
        ("nodes", "levels_start", -8),
        ("trees", "start", 3),
        ("trees", "output", 3),
    ],
)
def test_indices_are_checked_before_a_kernel_follows_them(trained, tmp_path, array, field, value):
    sound = trained[1].ensemble
    altered = getattr(sound.forest, array).copy()
    altered[field][0] = value
    forest = dataclasses.replace(sound.forest, **{array: altered})
    ooboost.Model(dataclasses.replace(sound, forest=forest)).save(tmp_path / "model.oob")
    with pytest.raises(ooboost.FormatError, match="damaged"):
        ooboost.load(tmp_path / "model.oob")


def test_a_newer_version_asks_for_an_upgrade(trained, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(ensemble, "VERSION", ensemble.VERSION + 1)
        trained[1].save(tmp_path / "model.oob")
    with pytest.raises(ooboost.FormatError, match="Upgrade ooboost"):
        ooboost.load(tmp_path / "model.oob")


@pytest.mark.parametrize("version", ["v1", "v2", "v3"])
def test_files_of_each_version_still_open(version):
    """The files are never regenerated. rows.csv holds the margins that the model gave then."""
    import polars

    rows = SAVED / version / "rows.csv"
    expected, model = polars.read_csv(rows)["margin"], ooboost.load(SAVED / version / "model.oob")
    np.testing.assert_array_equal(model.predict(rows, "margin"), expected)
    store = SAVED / version / "store"
    retrained = ooboost.train(store, objective=model.objective, **model.params)
    np.testing.assert_allclose(retrained.predict(rows, "margin"), expected)
    assert ooboost.train(store, init_model=model, n_estimators=1).n_rounds == model.n_rounds + 1


def test_a_checkpoint_of_version_1_still_resumes(tmp_path):
    folder = shutil.copytree(SAVED / "v2" / "checkpoint", tmp_path / "checkpoint")
    options = {"n_estimators": 3, "objective": "poisson", "max_depth": 2, "subsample": 0.8}
    models = [
        ooboost.train(SAVED / "v2" / "store", checkpoint=at, **options) for at in (folder, None)
    ]
    np.testing.assert_array_equal(*(each.ensemble.forest.values for each in models))

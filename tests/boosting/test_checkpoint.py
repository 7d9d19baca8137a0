import os
import signal
import subprocess
import sys
import time

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import ooboost
from ooboost import DataError, FormatError, ParameterError, ResourceError
from ooboost.boosting import opening
from ooboost.boosting.watching import Watcher
from tests.tables import ROOT, SAMPLING, mixed_table, saved_bytes

OPTIONS = {"target": "y", "n_estimators": 9, **SAMPLING}
ENDLESS = "--target y --n-estimators 9999999 --checkpoint saved"
ENDLESS_OPTIONS = {"target": "y", "n_estimators": 9_999_999, "checkpoint": "saved"}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pq.write_table(mixed_table(3_000), "rows.parquet")
    pq.write_table(mixed_table(500, seed=1), "valid.parquet")
    return tmp_path


def interrupt(data, after, **options):
    """Ctrl-C comes between a round's trees and its measurement."""
    end_round = Watcher.end_round

    def failing(watcher):
        if watcher.n_rounds == after:
            raise KeyboardInterrupt
        end_round(watcher)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Watcher, "end_round", failing)
        with pytest.raises(KeyboardInterrupt):
            ooboost.train(data, checkpoint="saved", **OPTIONS | options)
    assert ooboost.load("saved/model.oob").n_rounds == after


@pytest.mark.parametrize("kind", ["file", "table", "store"])
@pytest.mark.parametrize("is_continued", [False, True])
def test_a_resumed_job_gives_the_unbroken_model(folder, monkeypatch, kind, is_continued):
    data = {"file": "rows.parquet", "table": mixed_table(3_000), "store": "store"}[kind]
    ooboost.prepare("rows.parquet", "store", "y").close()
    options = {"valid": "valid.parquet", "early_stopping_rounds": 3, "learning_rate": 0.8}
    if is_continued:
        options["init_model"] = ooboost.train(mixed_table(900, seed=2), "y", n_estimators=1)
    unbroken = ooboost.train(data, **OPTIONS, **options)
    assert unbroken.stopped_by == "early_stopping"
    interrupt(data, 2, **options)
    if kind == "file":
        monkeypatch.setattr(opening, "ingest", None)
    interrupt(data, unbroken.n_rounds + 1, n_threads=1, **options)
    for _ in range(2):
        resumed = ooboost.train(data, checkpoint="saved", **OPTIONS, **options)
        assert saved_bytes(resumed, folder) == saved_bytes(unbroken, folder)


@pytest.mark.parametrize("n_estimators", [4, 12])
def test_the_number_of_rounds_may_change(folder, n_estimators):
    ooboost.train("rows.parquet", checkpoint="saved", **OPTIONS)
    options = OPTIONS | {"n_estimators": n_estimators}
    models = [ooboost.train("rows.parquet", checkpoint=at, **options) for at in ("saved", None)]
    assert saved_bytes(models[0], folder) == saved_bytes(models[1], folder)


def swap_first_values(table, name):
    column = table[name].to_pylist()
    other = next(row for row, value in enumerate(column) if value != column[0])
    column[0], column[other] = column[other], column[0]
    return table.set_column(table.column_names.index(name), name, pa.array(column))


@pytest.mark.parametrize(
    ("file", "column"), [("rows", "flag"), ("rows", "shop"), ("rows", "y"), ("valid", None)]
)
def test_other_data_is_refused(folder, file, column):
    options = OPTIONS | {"valid": "valid.parquet"}
    interrupt("rows.parquet", 7, **options)
    before = {path: path.read_bytes() for path in folder.glob("saved/**/*.*")}
    table = pq.read_table(f"{file}.parquet")
    changed = swap_first_values(table, column) if file == "rows" else table[1:]
    pq.write_table(changed, f"{file}.parquet")
    kind = {"rows": "training", "valid": "validation"}[file]
    with pytest.raises(DataError, match=f"made from other {kind} data"):
        ooboost.train("rows.parquet", checkpoint="saved", **options)
    assert before == {path: path.read_bytes() for path in folder.glob("saved/**/*.*")}
    pq.write_table(table, f"{file}.parquet", row_group_size=100)
    assert ooboost.train("rows.parquet", checkpoint="saved", **options).n_rounds == 9


@pytest.mark.parametrize(
    "other", [{"seed": 1}, {"max_depth": 2}, {"where": "x > 0"}, {"drop": "x"}]
)
def test_other_parameters_are_refused(other):
    interrupt("rows.parquet", 2)
    with pytest.raises(ParameterError, match=f"was made with {next(iter(other))}="):
        ooboost.train("rows.parquet", checkpoint="saved", **OPTIONS, **other)


def test_another_starting_model_is_refused():
    first = ooboost.train("rows.parquet", **OPTIONS)
    interrupt("rows.parquet", 11, init_model=first)
    with pytest.raises(ParameterError, match="another init_model"):
        ooboost.train("rows.parquet", checkpoint="saved", init_model=first.truncate(8))


def test_a_checkpoint_without_rounds_is_taken_over(folder):
    with pytest.raises(ParameterError, match="does not suit"):
        ooboost.train("rows.parquet", "x", metrics="auc", checkpoint="saved")
    assert ooboost.train("rows.parquet", checkpoint="saved", **OPTIONS).objective == "binary"


def test_damaged_bins_are_made_again_and_damaged_rounds_are_an_error(folder):
    interrupt("rows.parquet", 2)
    next(folder.glob("saved/store/*.codes")).write_bytes(b"lost")
    assert ooboost.train("rows.parquet", checkpoint="saved", **OPTIONS).n_rounds == 9
    os.truncate("saved/model.oob", 500)
    with pytest.raises(FormatError, match=r"model\.oob is damaged"):
        ooboost.train("rows.parquet", checkpoint="saved", **OPTIONS)


def test_only_its_own_folder_is_used(folder):
    ooboost.prepare("rows.parquet", "store", "y").close()
    for path in (folder, "rows.parquet", "store"):
        with pytest.raises(ParameterError, match="is not a checkpoint"):
            ooboost.train("rows.parquet", checkpoint=path, **OPTIONS)


def test_it_can_lie_among_the_data(folder):
    for _ in range(2):
        model = ooboost.train(folder, checkpoint="saved", **OPTIONS)
        model.save("model.oob")
    assert len(model.predict(folder)) == 3_500


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize(
    "arguments",
    [
        ["-m", "ooboost", "train", "rows.parquet", *ENDLESS.split(), "-o", "model.oob"],
        ["-c", f"import ooboost; ooboost.train('rows.parquet', **{ENDLESS_OPTIONS})"],
    ],
    ids=["command", "library"],
)
def test_a_signal_saves_the_finished_rounds_and_a_second_run_is_refused(folder, arguments, number):
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    with subprocess.Popen([sys.executable, *arguments], env=environment) as process:
        try:
            while not (folder / "saved/model.oob").exists() and process.poll() is None:
                time.sleep(0.01)
            n_before = ooboost.load("saved/model.oob").n_rounds
            with pytest.raises(ResourceError, match="Another run is using"):
                ooboost.train("rows.parquet", "y", checkpoint="saved")
            time.sleep(0.1)
        finally:
            process.send_signal(number)
    assert process.returncode in (128 + number, -signal.SIGINT)
    assert ooboost.load("saved/model.oob").n_rounds > n_before


def test_a_job_that_has_written_over_its_starting_model_is_the_same_job(folder):
    ooboost.train("valid.parquet", "y", n_estimators=2).save("daily.oob")
    unbroken = ooboost.train("rows.parquet", init_model="daily.oob", **OPTIONS)
    interrupt("rows.parquet", 5, init_model="daily.oob")
    for model in (ooboost.load("saved/model.oob"), unbroken):
        model.save("daily.oob")
        again = ooboost.train("rows.parquet", init_model="daily.oob", checkpoint="saved", **OPTIONS)
        assert saved_bytes(again, folder) == saved_bytes(unbroken, folder)

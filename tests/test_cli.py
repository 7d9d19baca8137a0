import json
import os
import pty
import re
import signal
import subprocess
import sys
import termios

import numpy as np
import polars
import pyarrow.csv
import pytest
from click.testing import CliRunner

import ooboost
from ooboost.cli import main
from scripts import generate
from tests.tables import REAL_DATA, ROOT, mixed_table, needs_real_data, saved_bytes

COMMAND = [sys.executable, "-m", "ooboost"]
TRAIN = ["train", "rows.csv", "--target", "y", "-o", "model.oob"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    pyarrow.csv.write_csv(mixed_table(2_000), "rows.csv")
    return tmp_path


def run(*arguments, exit_code=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result


def test_from_a_file_to_scores(folder):
    options = ["--drop", "x,w", "--drop", "fl*", "--missing", "count=0,1", "--max-depth", 3]
    logged = run(*TRAIN, *options, "--valid", "rows.csv", "--metrics", "logloss,auc").stderr
    assert "Chose n_estimators=" in logged
    assert "valid auc 0." in logged
    assert "\r" not in logged
    same = {"drop": ["x", "w", "flag"], "missing": {"count": [0, 1]}, "max_depth": 3}
    model = ooboost.train("rows.csv", "y", valid="rows.csv", metrics=["logloss", "auc"], **same)
    assert (folder / "model.oob").read_bytes() == saved_bytes(model, folder)

    quiet = run("predict", "model.oob", "rows.csv", "-o", "s.parquet", "--keep", "shop", "--quiet")
    assert quiet.output == ""
    scores = polars.read_parquet("s.parquet")
    assert scores.columns == ["shop", "prediction"]
    np.testing.assert_array_equal(scores["prediction"], model.predict("rows.csv"))
    found = json.loads(run("evaluate", "model.oob", "rows.csv", "--json").stdout)
    assert found == model.evaluate("rows.csv")


def test_prepare_and_then_train(folder):
    run("prepare", "rows.csv", "--target", "y", "-o", "store")
    run("train", "store", "-o", "from-store.oob", "--n-estimators", 3)
    run(*TRAIN, "--n-estimators", 3)
    assert (folder / "from-store.oob").read_bytes() == (folder / "model.oob").read_bytes()


def test_the_daily_retrain(folder):
    run("prepare", "rows.csv", "--target", "y", "-o", "store")
    run("train", "store", "-o", "model.oob", "--n-estimators", 3)
    first = (folder / "model.oob").read_bytes()
    pyarrow.csv.write_csv(mixed_table(500, seed=1), "new.csv")
    assert "Rows: 2,500" in run("append", "store", "new.csv").stderr
    pyarrow.csv.write_csv(mixed_table(900, seed=2), "new.csv")
    assert re.search(r"Replaced: .*new\.csv(.|\n)*Rows: 2,900", run("update", "store").stderr)
    more = ["--init-model", "model.oob", "--n-estimators", 2, "-o", "model.oob"]
    assert "Saved 5 rounds" in run("train", "store", *more).stderr
    run("truncate", "model.oob", "--n-rounds", 3, "-o", "cut.oob")
    (folder / "first.oob").write_bytes(first)
    jobs = (["model.oob", "--n-rounds", 3], ["cut.oob"], ["first.oob"])
    assert len({run("evaluate", *job, "new.csv").stdout for job in jobs}) == 1


def test_constraints_and_own_functions(folder, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    (folder / "mine.py").write_text(
        "def loss(y, m): return m - y, 1\ndef stop(state): return state.number == 3\n"
        "def miss(y, p): return abs(y - p)"
    )
    own = ["--objective", "mine:loss", "--metrics", "rmse,mine:miss", "--callbacks", "mine:stop"]
    groups = ["--interaction-constraints", "x,flag", "--interaction-constraints", "count"]
    logged = run(*TRAIN, *own, *groups, "--monotone-constraints", "x=1,price=-1").stderr
    assert re.search(r"train miss 0\.(.|\n)*Saved 3 rounds", logged)
    params = ooboost.load("model.oob").params
    assert params["monotone_constraints"] == {"x": 1, "price": -1}
    assert params["interaction_constraints"] == [["x", "flag"], ["count"]]


def test_the_scripts_are_the_same_commands():
    for script, *arguments in (TRAIN, ["predict", "model.oob", "rows.csv", "-o", "scores.csv"]):
        subprocess.run([sys.executable, ROOT / "scripts" / f"{script}.py", *arguments], check=True)
    assert len(polars.read_csv("scores.csv")) == 2_000


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([*TRAIN, "--num-leaves", 3], "Did you mean '--max-leaves'?"),
        ([*TRAIN, "--max-depth", "deep"], "max_depth must be a whole number"),
        ([*TRAIN, "--valid", "absent.csv"], "absent.csv"),
        ([*TRAIN, "--weight", "x"], "rows.csv, line"),
        ([*TRAIN, "--work-dir", "rows.csv"], "Cannot write to rows.csv"),
        ([*TRAIN, "-o", "absent/model.oob"], "there is no folder"),
        ([*TRAIN, "-o", "rows.csv"], "is not a model"),
        (["predict", "rows.csv", "rows.csv", "-o", "s.csv"], "is not an ooboost model"),
        (["evaluate", "absent.oob", "rows.csv"], "Cannot open the model absent.oob"),
    ],
)
def test_a_mistake_gives_one_message_and_no_output(folder, arguments, message):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code in (1, 2)
    assert message in result.stderr
    assert result.stderr.count("Error:") == 1
    assert [each.name for each in folder.iterdir()] == ["rows.csv"]


def test_a_terminal_gets_bars_and_ctrl_c_leaves_nothing(folder):
    reader, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 160))
    arguments = [*COMMAND, *TRAIN, "--n-estimators", "1000000", "--valid", "rows.csv"]
    with subprocess.Popen(arguments, stderr=terminal) as process:
        os.close(terminal)
        shown = b""
        while not re.search(rb"Boosting: .*\|.*<.*rounds/s, valid logloss", shown):
            shown += os.read(reader, 4096)
        process.send_signal(signal.SIGINT)
        while b"Interrupted." not in shown:
            shown += os.read(reader, 4096)
    os.close(reader)
    assert process.returncode == 130
    assert b"Traceback" not in shown
    assert [each.name for each in folder.iterdir()] == ["rows.csv"]


def test_sigterm_removes_a_half_written_output(folder):
    run(*TRAIN, "--n-estimators", 1)
    header, rows = (folder / "rows.csv").read_bytes().split(b"\n", 1)
    arguments = [*COMMAND, "predict", "model.oob", "-", "-o", "scores.csv"]
    with subprocess.Popen(arguments, stdin=subprocess.PIPE, bufsize=0) as process:
        process.stdin.write(header + b"\n")
        while not list(folder.glob(".scores.csv.*")):
            process.stdin.write(rows)
        process.terminate()
    assert process.returncode == 143
    assert sorted(each.name for each in folder.iterdir()) == ["model.oob", "rows.csv"]


def peak_mib(*arguments):
    script = (
        "import atexit; from ooboost.cli import main;"
        "atexit.register(lambda: print(open('/proc/self/status').read())); main()"
    )
    result = subprocess.run(
        [sys.executable, "-c", script, *arguments], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    return int(re.search(r"VmHWM:\s*(\d+)", result.stdout)[1]) / 1024


def least_memory(*arguments):
    refusal = subprocess.run(
        [*COMMAND, *arguments, "--memory", "9MB"], capture_output=True, text=True
    )
    return int(re.search(r"at least (\d+)MB", refusal.stderr)[1])


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_least_budget_holds_and_gives_the_same_model(folder):
    generate.write("dense", 3_000_000, folder / "big.parquet")
    train = [
        "train",
        "big.parquet",
        "--target",
        "target",
        "--n-estimators",
        "2",
        "--n-threads",
        "2",
    ]
    train += ["--grow-policy", "leafwise", "--max-leaves", "200", "--valid", "big.parquet"]
    train += ["--metrics", "auc", "-o", "model.oob"]
    unbounded = peak_mib(*train, "--memory", "4GB")
    expected = (folder / "model.oob").read_bytes()
    for job in (
        train,
        ["predict", "model.oob", "big.parquet", "-o", "scores.parquet"],
        ["evaluate", "model.oob", "big.parquet"],
    ):
        least = least_memory(*job)
        assert peak_mib(*job, "--memory", f"{least}MB") < least < unbounded / 1.5
    assert (folder / "model.oob").read_bytes() == expected


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_memory_that_inspect_asks_for_is_enough_for_sparse_rows(folder):
    generate.write("sparse", 100_000, folder / "rows.libsvm")
    report = subprocess.check_output([*COMMAND, "inspect", "rows.libsvm", "--json"])
    least = json.loads(report)["needs"]["least_memory"] // 2**20 + 1
    train = ["train", "rows.libsvm", "--n-estimators", "2", "-o", "model.oob"]
    assert peak_mib(*train, "--memory", f"{least}MB") < least < 500


def test_inspect_prints_a_table():
    assert re.search(
        r"\ny +target +number .* binary", run("inspect", "rows.csv", "--target", "y").stdout
    )
    drift = run("inspect", "rows.csv", "--against", "rows.csv").stdout
    assert re.search(r"\ncolour +0.000 +(\S+%) +\1 +0.0%", drift)


@needs_real_data
@pytest.mark.parametrize(
    ("name", "target", "metric", "most"),
    [
        ("adult-train.csv.gz", "f14", "logloss", 0.27),
        ("agaricus.txt.train", "label", "logloss", 0.01),
        ("agaricus.txt.test", "label", "logloss", 0.01),
        ("bank-full.csv.gz", "y", "logloss", 0.18),
        ("diamonds.csv.gz", "price", "rmse", 500),
        ("housing.csv", "median_house_value", "rmse", 42_000),
        ("winequality-red.csv", "quality", "rmse", 0.4),
    ],
)
def test_files_train_as_they_were_published(name, target, metric, most):
    path = REAL_DATA / "as-published" / name
    run("train", path, "--target", target, "--n-estimators", 100, "-o", "model.oob")
    assert json.loads(run("evaluate", "model.oob", path, "--json").stdout)[metric] < most


@needs_real_data
def test_fremtpl2_from_file_to_scores():
    policies = REAL_DATA / "fremtpl2_freq.parquet"
    run(
        "train",
        policies,
        "--target",
        "ClaimNb",
        "--drop",
        "IDpol",
        "--n-estimators",
        100,
        "-o",
        "model.oob",
    )
    run("predict", "model.oob", policies, "--keep", "IDpol", "-o", "scores.parquet")
    table, scores = polars.read_parquet(policies), polars.read_parquet("scores.parquet")
    assert scores["IDpol"].equals(table["IDpol"])
    assert (scores["prediction"] - table["ClaimNb"]).std() < 0.98 * table["ClaimNb"].std()


def test_cross_validation_with_its_scores_and_its_model():
    options = ["rows.csv", "--target", "y", "--n-estimators", 3, "--n-folds", 3]
    outputs = ["-o", "mean.oob", "--scores", "scores.csv", "--keep", "shop"]
    printed = json.loads(run("cv", *options, *outputs, "--json").stdout)
    found = ooboost.cv("rows.csv", "y", n_estimators=3, n_folds=3)
    assert printed["scores"] == found.scores
    np.testing.assert_allclose(polars.read_csv("scores.csv")["prediction"], found.predict())
    assert len(ooboost.load("mean.oob").ensemble.forest) == 9
    assert (
        "two outputs" in run("cv", *options, "-o", "a.csv", "--scores", "a.csv", exit_code=2).stderr
    )
    mistyped = run("cv", *options, "--scores", "a.csv", "--keep", "shops", exit_code=1)
    assert "Cross-validating" not in mistyped.stderr
    assert "is an input" in run("cv", *options, "--scores", "rows.csv", exit_code=2).stderr


def test_tuning_and_selecting():
    options = ["rows.csv", "--target", "y", "--n-estimators", 20, "-o", "model.oob", "--json"]
    space = ["--space", "max-depth=1,2", "--space", "reg_lambda=1:100:log", "--n-trials", 3]
    found = json.loads(run("tune", *options, *space).stdout)
    assert found["trials"][1]["params"].keys() == {"max_depth", "reg_lambda"}
    assert ooboost.load("model.oob").params.items() >= found["params"].items()
    found = json.loads(run("select", *options, "--steps", "unused,shadows").stdout)
    assert "w" in found["dropped"]
    assert ooboost.load("model.oob").feature_names == found["kept"]


def test_explaining(folder):
    run(*TRAIN, "--n-estimators", 3, "--features", "x,colour")
    assert "% of the gain, in " in run("inspect", "model.oob").stdout
    assert run("inspect", "model.oob", "--tree", 2).stdout.startswith("Tree 2 (round 3): 2,000")
    run("explain", "model.oob", "rows.csv", "-o", "report.html", "--n-rows", 300)
    assert "a random 300 of 2,000 rows" in (folder / "report.html").read_text()

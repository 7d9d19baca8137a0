"""What a scheduler's script relies on: a file of parameters, JSON and the exit status."""

import json
from pathlib import Path

import lightgbm
import pandas as pd
import pytest

import ooboost
from ooboost.cli import main
from tests.test_cli import TRAIN, folder, run  # noqa: F401

JOB = """
target = "y"
drop = ["w", "fl*"]
n-estimators = 4
max_depth = 5
metrics = ["logloss", "auc"]
memory = "1GB"

[missing]
count = [0, 1]

[train]
max_depth = 2
monotone_constraints = { x = 1 }
valid = "rows.csv"

[predict]
keep = "shop, colour"
verbose = false

[export]
format = "onnx"

[tune]
n_trials = 2
space = { learning_rate = "0.1:0.5:log", max_leaves = [3, 4], gamma = "0,1" }
"""


def results(*arguments, exit_code=0):
    return json.loads(run(*arguments, "--json", exit_code=exit_code).stdout)


def test_one_file_serves_several_commands():
    Path("job.toml").write_text(JOB, encoding="utf-8-sig", newline="\r\n")
    job = ("rows.csv", "--params", "job.toml")
    found = results("train", *job, "-o", "model.oob", "--n-estimators", 3)
    same = {"drop": ["w", "flag"], "missing": {"count": [0, 1]}, "monotone_constraints": {"x": 1}}
    model = ooboost.train("rows.csv", "y", n_estimators=3, max_depth=2, **same)
    assert (found["model"], found["n_rounds"], found["params"]["max_depth"]) == ("model.oob", 3, 2)
    assert found["metrics"] == {"valid": model.evaluate("rows.csv", ["logloss", "auc"])}
    assert run("predict", "model.oob", *job, "-o", "s.csv").output == ""
    assert list(pd.read_csv("s.csv")) == ["shop", "colour", "prediction"]
    assert results("tune", *job)["trials"]
    assert results("explain", "model.oob", *job[1:], "-o", "r.html") == {"report": "r.html"}
    assert results("export", "model.oob", *job[1:], "-o", "m.bin")["export"] == "m.bin"


def test_a_callback_that_prints_leaves_the_json_alone():
    assert results(*TRAIN, "--n-estimators", 2, "--callbacks", "builtins:print")["n_rounds"] == 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("num_leaves = 3", "Did you mean 'max_leaves'"),
        ("[predict]\nmax_depth = 3", "predict takes no 'max_depth'"),
        ("max_depth = 2.5", "max_depth must be a whole number"),
        ("max_depth = true", "max_depth must be a whole number"),
        ("max_depth = [1]", "takes one value"),
        ("max-depth = 1\nMax_Depth = 2", "sets max_depth twice"),
        ("[train]\ndrop = { a = 1 }\nmetrics = 3", "metrics must be"),
        ("max_depth: 3", "is not TOML"),
        ("out = 'other.oob'", "takes no 'out'"),
    ],
)
def test_a_mistake_in_the_file_is_named(text, message):
    Path("job.toml").write_text(text)
    assert message in run(*TRAIN, "--params", "job.toml", exit_code=2).stderr


def test_every_command_prints_one_object():
    few = ("--n-estimators", 2)
    assert results("prepare", "rows.csv", "--target", "y", "-o", "store")["n_rows"] == 2000
    pd.read_csv("rows.csv")[:9].to_csv("late.csv", index=False)
    frame = pd.read_csv("rows.csv")
    dataset = lightgbm.Dataset(frame[["x", "count"]].to_numpy(), frame["y"])
    lightgbm.train({"objective": "binary", "verbose": -1}, dataset, 3).save_model("theirs.txt")
    named = ("--feature-names", "x,count", "--classes", "no,yes", "--target", "y")
    expected = {
        ("append", "store", "late.csv"): ("n_rows", 2009),
        ("update", "store"): ("added", []),
        ("train", "store", *few, "-o", "m.oob"): ("stopped_by", "n_estimators"),
        ("truncate", "m.oob", "--n-rounds", 1, "-o", "short.oob"): ("n_rounds", 1),
        ("predict", "m.oob", "late.csv", "-o", "s.csv"): ("n_rows", 9),
        ("export", "m.oob", "-o", "m.onnx"): ("export", "m.onnx"),
        ("import", "theirs.txt", *named, "-o", "theirs.oob"): ("n_rounds", 3),
        ("explain", "short.oob", "-o", "r.html"): ("report", "r.html"),
        ("cv", "store", *few, "-o", "cv.oob"): ("model", "cv.oob"),
        ("select", "store", *few, "--steps", "unused", "-o", "s.oob"): ("model", "s.oob"),
    }
    for arguments, (key, value) in expected.items():
        assert results(*arguments)[key] == value
    assert ooboost.load("theirs.oob").classes == ["no", "yes"]
    assert results("inspect", "m.oob", "--tree", 0) == {"tree": ooboost.load("m.oob").tree_text()}
    others = {"prepare", "inspect", "evaluate", "tune"}
    assert {each[0] for each in expected} | others == set(main.commands)


@pytest.mark.parametrize(
    ("arguments", "kind", "status"),
    [
        (["fit", "rows.csv"], "ParameterError", 2),
        ([*TRAIN, "--depth", 3], "ParameterError", 2),
        ([*TRAIN, "--max-depth", -1], "ParameterError", 2),
        ([*TRAIN, "--where", "x > 99"], "DataError", 1),
        ([*TRAIN, "--memory", "1MB"], "ResourceError", 1),
        (["evaluate", "rows.csv", "rows.csv"], "FormatError", 1),
    ],
)
def test_an_error_is_an_object_too(arguments, kind, status):
    result = run(*arguments, "--json", exit_code=status)
    error = json.loads(result.stdout)["error"]
    assert error["type"] == kind
    assert error["message"] in result.stderr

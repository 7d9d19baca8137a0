"""Runs the manual's examples, and follows its links."""

import re
import shlex
import shutil
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost

import ooboost
from ooboost.params import ALL_GROUPS, fields_of
from ooboost.spellings import suggest
from tests.tables import ROOT
from tests.test_cli import run

pytestmark = pytest.mark.usefixtures("one_thread")
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def claims(n_rows, seed):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame({"id": np.arange(n_rows) + 1000 * seed})
    frame["age"], frame["region"] = random.integers(18, 90, n_rows), random.choice([*"NSE"], n_rows)
    for name in ("flag_0", "code_3", "amount_0", "amount_1"):
        frame[name] = random.integers(2, size=n_rows)
    frame["years"], frame["claims"] = random.uniform(0.1, 1, n_rows), random.poisson(1, n_rows)
    risk = frame["age"] / 20 + (frame["region"] == "N") + random.logistic(size=n_rows)
    return frame.assign(target=(risk > 3).astype(int))


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """What the examples take for granted."""
    folder = tmp_path_factory.mktemp("docs")
    (folder / "days").mkdir()
    names = (
        "claims.csv holdout.csv new.csv claims.parquet today.parquet late.parquet days/1.parquet"
    )
    for seed, name in enumerate(names.split()):
        rows = claims(200, seed)
        (rows.to_csv if name.endswith("csv") else rows.to_parquet)(folder / name, index=False)
    ooboost.prepare(folder / "claims.parquet", folder / "claims.store", "target", drop="id")
    ooboost.train(folder / "claims.store", n_estimators=60).save(folder / "claims.oob")
    frame = claims(200, 0).drop(columns="id").astype({"region": "category"})
    labels = frame.pop("target")
    xgboost.XGBClassifier(n_estimators=3, enable_categorical=True).fit(frame, labels).save_model(
        folder / "xgboost.json"
    )
    fitted = lightgbm.LGBMClassifier(n_estimators=3, verbose=-1).fit(frame, labels)
    fitted.booster_.save_model(folder / "lightgbm.txt")
    return folder


@pytest.mark.parametrize(
    "page",
    [each for each in PAGES if re.search("```(sh|python)", each.read_text())],
    ids=lambda page: page.stem,
)
def test_the_examples_run(page, files, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(files, tmp_path / "work"))
    names = {"ooboost": ooboost, "model": ooboost.load("claims.oob")}
    for language, code in BLOCK.findall(page.read_text()):
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
        elif language == "toml":
            Path(code.split()[1]).write_text(code)
        elif language == "sh":
            for program, *arguments in map(shlex.split, code.splitlines()):
                assert program == "ooboost"
                run(*arguments)


def test_links_lead_to_pages_and_headings():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
        return {"", *(re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings)}

    for page in PAGES:
        for path, anchor in re.findall(r"\]\(([\w./]*)#?([\w-]*)\)", page.read_text()):
            assert anchor in anchors(page.parent / path if path else page), (page, path)
    assert all(f"(docs/{page.name})" in PAGES[0].read_text() for page in PAGES[1:])


def test_each_name_in_the_table_is_ours_or_leads_to_it():
    known = [field.name for field in fields_of(ALL_GROUPS)]
    table = (ROOT / "docs" / "switching.md").read_text().split("\n\n| ")[1]
    for row in table.splitlines()[2:]:
        ours, *theirs = re.findall(r"`(\w+)`", "".join(row.split("|")[:4]))
        assert ours in known
        assert all(name == ours or repr(ours) in suggest(name, known) for name in theirs), row

"""Short runs of the scripts that kill commands and damage files, and a disk that fills up."""

import resource
import subprocess
import sys

import pytest

from scripts import interruptions, mutations
from tests.tables import ROOT


def test_nothing_is_lost_to_sigkill(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    assert interruptions.run_trials(tmp_path, 6, n_rows=20_000, n_rounds=40, seed=0).total() == 6


def test_damage_is_refused_and_forgery_crashes_nothing(tmp_path):
    outcomes = mutations.run_trials(tmp_path, range(200))
    assert outcomes["damaged: refused"] > 40
    assert outcomes["forged: refused"] > outcomes["forged: other results"] > 0


@pytest.mark.parametrize("most_bytes", [1_000, 100_000])
@pytest.mark.parametrize("name", interruptions.JOBS)
def test_a_full_disk_is_a_clear_error_and_loses_nothing(tmp_path, monkeypatch, name, most_bytes):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    folder, job = tmp_path / "work", interruptions.JOBS[name]
    interruptions.set_up(folder, 10_000)
    before = interruptions.content(folder / job.output)
    result = subprocess.run(
        [sys.executable, "-m", "ooboost", *job.command.split(), "--quiet"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (most_bytes, most_bytes)),
        cwd=folder,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 1
    assert result.stderr.splitlines()[-1].startswith("Error: Cannot write to")
    assert "Traceback" not in result.stderr
    assert interruptions.content(folder / job.output) == before
    assert not list(folder.rglob("*.partial"))

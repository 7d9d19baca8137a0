import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

import ooboost
from ooboost import resources
from tests.tables import ROOT, mixed_table


def write_files(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"cpu.max": "200000 100000"}, 2),
        ({"cpu.max": "max 100000"}, 64),
        ({"cpu/cpu.cfs_quota_us": "150000", "cpu/cpu.cfs_period_us": "100000"}, 2),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
    ],
)
def test_a_containers_cpu_quota_limits_the_threads(tmp_path, monkeypatch, files, expected):
    monkeypatch.setattr(resources.threads, "default_threads", lambda: 64)
    write_files(tmp_path, files)
    assert resources.usable_cpus(tmp_path) == expected


@pytest.mark.parametrize(
    "files",
    [
        {"memory.max": "1000", "memory.stat": "anon 300\nfile 600\n"},
        {"memory/memory.limit_in_bytes": "1000", "memory/memory.stat": "total_rss 300\n"},
    ],
)
def test_a_containers_limit_bounds_free_memory(tmp_path, files):
    write_files(tmp_path, files)
    assert resources.free_memory(tmp_path) == 700


def test_the_default_work_dir_is_not_in_ram(tmp_path, monkeypatch):
    mounts = [SimpleNamespace(mountpoint=str(tmp_path), fstype="tmpfs")]
    monkeypatch.setattr(resources.psutil, "disk_partitions", lambda all: mounts)
    (tmp_path / "tmp").mkdir()
    monkeypatch.setattr(resources.tempfile, "gettempdir", lambda: str(tmp_path / "tmp"))
    assert not resources.default_work_dir().startswith(str(tmp_path))


def test_too_little_disk_is_refused_with_what_would_do(monkeypatch):
    monkeypatch.setattr(resources.shutil, "disk_usage", lambda _: SimpleNamespace(free=100))
    with pytest.raises(ooboost.ResourceError, match=r"needs at least .*KB of disk"):
        ooboost.train(mixed_table(1_000), "y")


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_can_train_and_score():
    script = """
import os, signal, ooboost
from tests.tables import mixed_table
table = mixed_table(5000)
scores = lambda: ooboost.train(table, "y", n_estimators=2, n_threads=2).predict(table)
expected = scores()
if os.fork() == 0:
    signal.alarm(60)
    os._exit(0 if (scores() == expected).all() else 1)
raise SystemExit(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    assert subprocess.run([sys.executable, "-c", script], cwd=ROOT).returncode == 0


def test_a_signal_ends_a_command_that_waits_for_a_child():
    """As multiprocessing waits for its tracker, which ends when its pipe is closed."""
    script = """
import signal, subprocess
from ooboost.signals import unwinding_on_signals
with subprocess.Popen("cat", stdin=subprocess.PIPE), unwinding_on_signals():
    signal.raise_signal(signal.SIGTERM)
"""
    assert subprocess.run([sys.executable, "-c", script], cwd=ROOT, timeout=60).returncode == 143

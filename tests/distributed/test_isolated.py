"""Runs the cases beside it in a network namespace. Add `-s` to see them one by one."""

import subprocess
import sys
from pathlib import Path

from tests.tables import ROOT


def test_the_cluster_cases(loopback_only):
    cases = sorted(Path(__file__).parent.glob("cases_*.py"))
    command = [*loopback_only, sys.executable, "-m", "pytest", "-v", "--tb=short", *cases]
    assert subprocess.run(command, cwd=ROOT, timeout=500).returncode == 0

"""Runs the main job with an installed ooboost and its required dependencies alone."""

from __future__ import annotations

import json
import random
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any


def run(folder: str, command: str) -> Any:
    # Isolated, so that a checkout cannot stand in for what is installed.
    words = [sys.executable, "-I", "-m", "ooboost", *command.split(), "--json", "--quiet"]
    return json.loads(subprocess.check_output(words, cwd=folder))


def main() -> None:
    draws = random.Random(0)
    rows = [(draws.gauss(0, 1), draws.choice("abc"), draws.gauss(0, 0.3)) for _ in range(5000)]
    lines = [
        f"{x:.3f},{shop},{'yes' if x + (shop == 'b') > noise else 'no'}" for x, shop, noise in rows
    ]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "rows.csv").write_text("\n".join(["x,shop,sold", *lines]))
        first = run(folder, "train rows.csv --target sold -o first.oob")
        more = run(folder, "train rows.csv --init-model first.oob --n-estimators 50 -o more.oob")
        scored = run(folder, "predict more.oob rows.csv -o scores.parquet")
        auc = run(folder, "evaluate more.oob rows.csv --metrics auc")["auc"]
    if more["n_rounds"] != first["n_rounds"] + 50 or scored["n_rows"] != len(rows) or auc < 0.95:
        sys.exit(f"Wrong results: {more['n_rounds']} rounds, {scored['n_rows']} rows, AUC {auc}")
    print(f"Trained {more['n_rounds']} rounds, with an AUC of {auc:.6f}")


if __name__ == "__main__":
    main()

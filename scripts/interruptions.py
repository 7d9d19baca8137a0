"""Kills commands with SIGKILL at random moments, and checks that nothing is lost."""

from __future__ import annotations

import logging
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import click

import ooboost

_TRAIN = "--target target --subsample 0.5 --colsample-bynode 0.5 --valid late.parquet"


class Job(NamedTuple):
    command: str
    output: str


JOBS = {
    "train": Job(f"train days {_TRAIN} --checkpoint saved -o model.oob", "model.oob"),
    "continue": Job(
        f"train days {_TRAIN} --init-model model.oob --checkpoint saved -o more.oob", "more.oob"
    ),
    "prepare": Job("prepare days --target target -o store", "store"),
    "append": Job("append store late.parquet", "store"),
    "update": Job("update store", "store"),
    "predict": Job("predict model.oob days -o scores.parquet", "scores.parquet"),
}


def start(job: Job, folder: Path, n_rounds: int) -> subprocess.Popen[bytes]:
    """Returns once the imports are done, since being killed before that shows nothing."""
    script = "import ooboost.api, ooboost.cli; print(flush=True); ooboost.cli.main()"
    rounds = ["--n-estimators", str(n_rounds)] * job.command.startswith("train")
    arguments = [sys.executable, "-c", script, *job.command.split(), *rounds, "--quiet"]
    process = subprocess.Popen(
        arguments, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    )
    assert process.stdout is not None
    process.stdout.readline()
    return process


def finish(process: subprocess.Popen[bytes]) -> None:
    complaint = process.communicate()[1].decode()
    if process.returncode:
        raise click.ClickException(complaint)


def content(output: Path) -> bytes:
    """A store is known by the model that it trains to."""
    if output.is_file():
        return output.read_bytes()
    model = output.parent.parent / "of-store.oob"
    ooboost.train(output, n_estimators=2).save(model)
    return model.read_bytes()


def set_up(folder: Path, n_rows: int) -> None:
    """Every output is there already, from before the second day's file arrived."""
    from scripts import generate

    generate.write("dense", n_rows, folder / "days" / "1.parquet")
    with ooboost.prepare(folder / "days", folder / "store", "target") as store:
        model = ooboost.train(store, n_estimators=20)
    model.save(folder / "model.oob")
    model.save(folder / "more.oob")
    model.predict_to(folder / "days", folder / "scores.parquet")
    generate.write("dense", n_rows, folder / "days" / "2.parquet", seed=1)
    generate.write("dense", n_rows, folder / "late.parquet", seed=2)


def run_trials(root: Path, n_kills: int, n_rows: int, n_rounds: int, seed: int) -> Counter[str]:
    """Counts what each kill left, by job. It raises if anything was lost or left behind."""
    folder, pristine, moments = root / "work", root / "pristine", random.Random(seed)
    set_up(folder, n_rows)
    shutil.copytree(folder, pristine)

    def reset() -> None:
        shutil.rmtree(folder)
        shutil.copytree(pristine, folder)

    outcomes: Counter[str] = Counter()
    for index, (name, job) in enumerate(JOBS.items()):
        reset()
        earlier, process = content(folder / job.output), start(job, folder, n_rounds)
        started = time.monotonic()
        finish(process)
        seconds, unbroken = time.monotonic() - started, content(folder / job.output)
        n_left = len(range(index, n_kills, len(JOBS)))
        while n_left:
            reset()
            with start(job, folder, n_rounds) as process:
                time.sleep(moments.uniform(0, seconds))
                process.kill()
            if process.returncode == 0:
                continue
            n_left -= 1
            left = {earlier: "the earlier output", unbroken: "the new output"}
            outcome = left.get(content(folder / job.output))
            if outcome is None:
                raise click.ClickException(f"A killed {name} left a damaged {job.output}.")
            if (folder / "saved" / "model.oob").exists():
                outcome += " and saved rounds"
            outcomes[f"{name}: {outcome}"] += 1
            finish(start(job, folder, n_rounds))
            if content(folder / job.output) != unbroken:
                raise click.ClickException(f"A repeated {name} gave another {job.output}.")
            if strays := list(folder.rglob("*.partial")):
                raise click.ClickException(f"A repeated {name} left {strays[0]} behind.")
    return outcomes


@click.command()
@click.option("--kills", default=100, show_default=True)
@click.option("--rows", default=200_000, show_default=True, help="In each of three files.")
@click.option("--rounds", default=200, show_default=True)
@click.option("--seed", default=0, show_default=True)
def main(kills: int, rows: int, rounds: int, seed: int) -> None:
    """Print what the kills left. Run it as `python -m scripts.interruptions`."""
    logging.disable()
    with tempfile.TemporaryDirectory() as root:
        for outcome, count in run_trials(Path(root), kills, rows, rounds, seed).items():
            click.echo(f"{count:4} {outcome}")


if __name__ == "__main__":
    main()

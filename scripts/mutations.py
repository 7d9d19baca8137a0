"""Damages models and stores in seeded ways, and checks that each is refused or still right.

A forgery has its checksums recomputed. It may give any result, but no crash, hang or traceback.
"""

from __future__ import annotations

import contextlib
import faulthandler
import io
import json
import logging
import random
import shutil
import tempfile
import warnings
import zipfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click
import numpy as np
import xxhash

import ooboost

_NUMBERS = (-(2**63), -(2**31), -1, 0, 1, 2, 7, 255, 256, 65_536, 2**31 - 1, 2**40, 2**63 - 1)
_ODD_VALUES = (
    *_NUMBERS,
    2**70,
    0.5,
    1e308,
    float("nan"),
    None,
    True,
    "",
    "x",
    "text",
    [],
    {},
    [[]],
)
_MOST_SECONDS = 120


def make_table(is_wide: bool) -> dict[str, Any]:
    """Between them, the two have every encoding."""
    draws = np.random.default_rng(0)
    x, shop = draws.normal(size=1_800), np.arange(1_800) % 300
    table = {"x": np.where(x > 1, np.nan, x), "flag": x > 0, "shop": shop.astype(str)}
    if is_wide:
        rare = draws.normal(size=(40, 1_800)) * (draws.random((40, 1_800)) < 0.02)
        table |= {f"rare_{index}": column for index, column in enumerate(rare)}
        return table | {"y": x + rare.sum(axis=0) + shop % 2, "w": np.ones(1_800)}
    return table | {"y": np.array(list("abc"))[(shop + (x > 0)) % 3], "w": draws.random(1_800) + 1}


def damage_bytes(content: bytes, draws: random.Random) -> bytes:
    place, size = draws.randrange(len(content)), draws.choice((1, 2, 4, 8, 64))
    before, after = content[:place], content[place + size :]
    return draws.choice(
        (
            before + bytes([content[place] ^ 1 << draws.randrange(8)]) + content[place + 1 :],
            before + draws.randbytes(size) + after,
            before + draws.choice((b"\0", b"\xff")) * size + after,
            before + after,
            before,
        )
    )


def forge_json(value: Any, draws: random.Random, is_top: bool = True) -> Any:
    if isinstance(value, dict | list) and value and (is_top or draws.random() < 0.9):
        key = draws.choice(list(value) if isinstance(value, dict) else range(len(value)))
        if draws.random() < 0.07:
            del value[key]
        else:
            value[key] = forge_json(value[key], draws, False)
        return value
    if isinstance(value, int) and draws.random() < 0.5:
        return value + draws.choice((-64, -1, 1, 64))
    return draws.choice(_ODD_VALUES)


def forge_array(array: np.ndarray, draws: random.Random) -> np.ndarray:
    if array.size == 0 or draws.random() < 0.15:
        plain = array.view(np.uint8) if array.dtype.names else array.astype(np.float32)
        return draws.choice((array[1:], array[:0], array[None], array[::-1], array.T, plain))
    column = array[draws.choice(array.dtype.names)] if array.dtype.names else array
    place = draws.randrange(column.size)
    near = [column.flat[place] + step for step in (1, 2)] + [
        column.flat[draws.randrange(column.size)]
    ]
    odd = (np.nan, np.inf, -np.inf, 1e308, -1.0) if column.dtype.kind == "f" else _NUMBERS
    column.flat[place] = np.array(draws.choice((*near, *near, *odd))).astype(column.dtype)
    return array


@contextlib.contextmanager
def rewriting(path: Path) -> Iterator[dict[str, bytes]]:
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    yield members
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)


def forge(path: Path, draws: random.Random) -> None:
    if not zipfile.is_zipfile(path):
        path.write_bytes(damage_bytes(path.read_bytes(), draws))
        with rewriting(path.with_name("ooboost.manifest")) as members:
            header = json.loads(members["header.json"])
            header["checksums"][path.name] = xxhash.xxh3_64_hexdigest(path.read_bytes())
            members["header.json"] = json.dumps(header).encode()
        return
    with rewriting(path) as members:
        name = draws.choice([*members, *["header.json"] * 4])
        if name == "header.json":
            members[name] = json.dumps(forge_json(json.loads(members[name]), draws)).encode()
        elif draws.random() < 0.1:
            members[name] = damage_bytes(members[name], draws)
        else:
            forged = io.BytesIO()
            np.save(forged, forge_array(np.load(io.BytesIO(members[name])), draws))
            members[name] = forged.getvalue()


def use(folder: Path, table: dict[str, Any]) -> list[Any]:
    """Scores, continues, inspects and appends."""
    model = ooboost.load(folder / "model.oob")
    found = [model.predict(table).tobytes(), model.predict(table, "leaf", n_rounds=1).tobytes()]
    found += [model.evaluate(table), ooboost.inspect(table, against=model).to_json()]
    with ooboost.open_store(folder / "store") as store:
        str(ooboost.inspect(store))
        found.append(
            ooboost.train(store, init_model=model, n_estimators=1).predict(table).tobytes()
        )
        store.append({name: column[:50] for name, column in table.items()})
    return found


def run_trials(root: Path, trials: range) -> Counter[str]:
    """Counts the outcomes. It raises for a wrong result, or an error that is not one of ours."""
    work, outcomes, subjects = root / "work", Counter[str](), []
    for is_wide in (False, True):
        table, folder = make_table(is_wide), root / str(is_wide)
        folder.mkdir()
        method, booster = ("exact", "dart") if is_wide else ("hist", "forest")
        with ooboost.prepare(table, folder / "store", "y", weight="w", tree_method=method) as store:
            options = {"n_estimators": 2, "max_depth": 3, "min_cat_samples": 5, "cat_smooth": 1}
            ooboost.train(store, valid=table, subsample=0.8, booster=booster, **options).save(
                folder / "model.oob"
            )
        shutil.copytree(folder, work)
        subjects.append((table, folder, use(work, table)))
        shutil.rmtree(work)
    for trial in trials:
        draws, is_forged = random.Random(trial), trial % 4 > 0
        table, folder, expected = draws.choice(subjects)
        shutil.copytree(folder, work)
        files = sorted(work.glob("store/*"), key=lambda path: path.suffix)
        path = draws.choice(
            [*files, *files[:1], *[work / "model.oob", work / "store/ooboost.manifest"] * 3]
        )
        if is_forged:
            with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
                forge(path, draws)
        else:
            path.write_bytes(damage_bytes(path.read_bytes(), draws))
        faulthandler.dump_traceback_later(_MOST_SECONDS, exit=True)
        try:
            outcome = "right" if use(work, table) == expected else "other results"
        except ooboost.OOBoostError:
            outcome = "refused"
        except Exception as error:
            error.add_note(f"In trial {trial}, on {path.name}")
            raise
        finally:
            faulthandler.cancel_dump_traceback_later()
        if outcome == "other results" and not is_forged:
            raise click.ClickException(f"Damage to {path.name} went unnoticed in trial {trial}.")
        outcomes[f"{'forged' if is_forged else 'damaged'}: {outcome}"] += 1
        shutil.rmtree(work)
    return outcomes


@click.command()
@click.option("--trials", default=10_000, show_default=True)
@click.option("--first", default=0, show_default=True, help="The first trial's seed.")
def main(trials: int, first: int) -> None:
    """Print how the trials ended. Build with OOBOOST_CHECKED=1 first."""
    faulthandler.enable()
    logging.disable()
    with tempfile.TemporaryDirectory() as root:
        for outcome, count in sorted(run_trials(Path(root), range(first, first + trials)).items()):
            click.echo(f"{count:6} {outcome}")


if __name__ == "__main__":
    main()

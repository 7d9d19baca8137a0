"""Turns the parameter table into the command line's options."""

from __future__ import annotations

import contextlib
import csv
import dataclasses
import json
import os
import pkgutil
import re
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import click

from ooboost import checks
from ooboost.params import ALL_GROUPS, FOLDS, OBJECTIVES, fields_of

Function = TypeVar("Function", bound=Callable[..., Any])

_XGBOOST_NAMES = ("binary:", "count:", "multi:", "rank:", "reg:")


def split_names(_context: object, _option: object, given: Sequence[str]) -> list[str] | None:
    """Lists are repeated flags, or one CSV record, which lets a name with a comma be quoted."""
    lines = (line for each in given for line in each.splitlines(keepends=True))
    return [name for record in csv.reader(lines, skipinitialspace=True) for name in record] or None


def read_json(_context: object, _option: object, path: str | None) -> Any:
    try:
        return None if path is None else json.loads(Path(path).expanduser().read_bytes())
    except (OSError, ValueError) as error:
        raise click.BadParameter(f"Cannot read {path} as JSON: {error}.") from None


def typed_labels(texts: Sequence[Any]) -> list[Any]:
    """Numbers or booleans if they all are, as a file's column would be read."""
    with contextlib.suppress(ValueError):
        labels = [json.loads(str(each).lower()) for each in texts]
        if all(isinstance(each, int | float) for each in labels):
            return labels
    return list(texts)


def _paths(_context: object, _option: object, given: Sequence[str]) -> Any:
    return given[0] if len(given) == 1 else list(given) or None


def _split_sentinels(_context: object, _option: object, given: Sequence[str]) -> Any:
    by_column: dict[str, list[str]] = {}
    for each in given:
        column, _, value = each.rpartition("=")
        by_column.setdefault(column or "*", []).extend(next(csv.reader(value.splitlines()), []))
    return by_column or None


def _split_lists(context: object, option: object, given: Sequence[str]) -> list[Any] | None:
    return [split_names(context, option, [each]) or [] for each in given] or None


def _split_pairs(context: object, option: object, given: Sequence[str]) -> dict[str, str] | None:
    return (
        dict(each.rpartition("=")[::2] for each in split_names(context, option, given) or ())
        or None
    )


def _split_space(_context: object, _option: object, given: Sequence[str]) -> Any:
    axes = (each.partition("=")[::2] for each in given)
    return {
        name.replace("-", "_"): tuple(axis.split(":")) if ":" in axis else axis.split(",")
        for name, axis in axes
    } or None


def _import_function(name: str | None) -> Any:
    """MODULE:NAME is the user's own function, from the current folder or any other on the path."""
    if name is None or not re.fullmatch(r"[\w.]+:[\w.]+", name) or name.startswith(_XGBOOST_NAMES):
        return name
    sys.path.append(os.getcwd())
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise click.BadParameter(f"Cannot import {name}: {error}.") from None


def _import_functions(context: object, option: object, given: Sequence[str]) -> list[Any] | None:
    return list(map(_import_function, split_names(context, option, given) or ())) or None


_SPLITTERS = {
    checks.SENTINELS: _split_sentinels,
    checks.NAMES: split_names,
    checks.NAME_LISTS: _split_lists,
    checks.DIRECTIONS: _split_pairs,
    checks.SPACE: _split_space,
}


def _option(field: dataclasses.Field[Any]) -> Callable[[Function], Function]:
    check, name = field.metadata["check"], field.name.replace("_", "-")
    default = ",".join(field.default) if isinstance(field.default, tuple) else field.default
    shown = "" if default in (None, "") else f"  [default: {default}]"
    settings: dict[str, Any] = {"help": field.metadata["help"] + shown, "metavar": check.metavar}
    if field.name == "verbose":
        return click.option(
            "--verbose/--quiet", default=True, help="Show progress, or only problems."
        )
    if check is checks.FLAG:
        return click.option(f"--{name}/--no-{name}", default=None, help=settings["help"])
    if field.name == "valid":
        settings |= {"multiple": True, "metavar": "DATA", "callback": _paths}
    elif field.name == "objective":
        settings |= {
            "callback": lambda *a: _import_function(a[2]),
            "metavar": "|".join([*OBJECTIVES, "MODULE:NAME"]),
        }
    elif field.name in ("metrics", "callbacks"):
        settings |= {"multiple": True, "callback": _import_functions}
    elif check in _SPLITTERS or field.name == "steps":
        settings |= {"multiple": True, "callback": _SPLITTERS.get(check, split_names)}
    return click.option(f"--{name}", **settings)


def parameters(groups: Sequence[str], *others: str) -> Callable[[Function], Function]:
    def decorate(function: Function) -> Function:
        for field in reversed(fields_of(ALL_GROUPS)):
            is_refused = FOLDS in groups and field.name in ("valid", "valid_where")
            if (field.metadata["group"] in groups and not is_refused) or field.name in others:
                function = _option(field)(function)
        return function

    return decorate

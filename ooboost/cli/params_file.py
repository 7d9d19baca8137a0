"""Reads a command's options from a TOML file, which several commands may share."""

from __future__ import annotations

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click

from ooboost.errors import ParameterError
from ooboost.spellings import suggest

# Outputs and the like differ from one command to the next.
_ONLY_TYPED = ("out", "as_json", "params_file")
# Those that the library does not check as it does parameters.
_LISTS = ("against", "classes", "keep")
_MOST_BYTES = 16 << 20


def read_params(
    path: str, ctx: click.Context, commands: Mapping[str, click.Command]
) -> dict[str, Any]:
    """Keys at the top serve each command that has them. A command's own table comes after those."""
    by_command = {name: _options(command) for name, command in commands.items()}
    shared = _normalized(_load(path), path)
    tables = {
        name: _normalized(shared.pop(name), path)
        for name in by_command
        if isinstance(shared.get(name), dict)
    }
    _check(shared, {name for options in by_command.values() for name in options}, path, "ooboost")
    for name, table in tables.items():
        _check(table, by_command[name], path, name)
    own = by_command[str(ctx.command.name)]
    # An option with another name inside means something else than its namesakes.
    chosen = {name: each for name, each in shared.items() if name in own and own[name].name == name}
    chosen |= tables.get(str(ctx.command.name), {})
    try:
        return {
            str(own[name].name): _convert(own[name], each, ctx) for name, each in chosen.items()
        }
    except click.BadParameter as error:
        raise ParameterError(f"{path}: {error.format_message()}") from None


def _load(path: str) -> dict[str, Any]:
    try:
        with Path(path).expanduser().open(encoding="utf-8-sig") as file:
            return tomllib.loads(file.read(_MOST_BYTES))
    except OSError as error:
        raise ParameterError(f"Cannot open {path}: {error.strerror}.") from None
    except ValueError as error:
        raise ParameterError(f"{path} is not TOML in UTF-8: {error}.") from None


def _options(command: click.Command) -> dict[str, click.Option]:
    return {
        each.opts[-1].lstrip("-").replace("-", "_"): each
        for each in command.params
        if isinstance(each, click.Option) and not each.required and each.name not in _ONLY_TYPED
    }


def _normalized(table: dict[str, Any], path: str) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in table.items():
        if (name := key.lower().replace("-", "_")) in found:
            raise ParameterError(f"{path} sets {name} twice.")
        found[name] = value
    return found


def _check(table: Mapping[str, Any], known: Any, path: str, owner: str) -> None:
    for name in (each for each in table if each not in known):
        raise ParameterError(
            f"{path}: {owner} takes no {name!r} from a file.{suggest(name, known)}"
        )


def _convert(option: click.Option, value: Any, ctx: click.Context) -> Any:
    """Text means what it does when it is typed, and lists and tables what they do in Python."""
    if option.name == "space" and isinstance(value, dict):
        # TOML has no tuples, so a range is typed.
        typed = [f"{name}={axis}" for name, axis in value.items() if isinstance(axis, str)]
        return value | (option.process_value(ctx, typed) or {})
    if option.name in ("metrics", "callbacks") and isinstance(value, list):
        return option.process_value(ctx, list(map(str, value)))
    if option.multiple and not isinstance(value, list | dict):
        return option.process_value(ctx, [str(value)])
    if option.name in _LISTS:
        if isinstance(value, dict):
            raise click.BadParameter("It takes a list.", ctx, option)
        return list(map(str, value))
    if option.multiple:
        return value
    is_table = isinstance(value, dict) and option.name == "levels"
    if isinstance(value, list | dict) and not is_table:
        raise click.BadParameter("It takes one value.", ctx, option)
    return value if is_table else option.process_value(ctx, str(value))

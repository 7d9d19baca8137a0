"""The `ooboost` command."""

from __future__ import annotations

import csv
import dataclasses
import json
import os
import pkgutil
import re
import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import click

import ooboost
from ooboost import checks
from ooboost.errors import OOBoostError, ParameterError
from ooboost.params import (
    INSPECT_GROUPS,
    OBJECTIVES,
    PREPARE_GROUPS,
    RESOURCES,
    ROLES,
    SCORE_GROUPS,
    TRAIN_GROUPS,
    fields_of,
    settle,
    suggest,
)
from ooboost.signals import unwinding_on_signals

Function = TypeVar("Function", bound=Callable[..., Any])

_INTERRUPTED = 130
_XGBOOST_NAMES = ("binary:", "count:", "multi:", "rank:", "reg:")


def _split_names(_context: object, _option: object, given: Sequence[str]) -> list[str] | None:
    """Lists are repeated flags, or one CSV record, which lets a name with a comma be quoted."""
    return [name for record in csv.reader(given, skipinitialspace=True) for name in record] or None


def _split_sentinels(_context: object, _option: object, given: Sequence[str]) -> Any:
    by_column: dict[str, list[str]] = {}
    for each in given:
        column, _, value = each.rpartition("=")
        by_column.setdefault(column or "*", []).extend(next(csv.reader([value])))
    return by_column or None


def _split_lists(context: object, option: object, given: Sequence[str]) -> list[Any] | None:
    return [_split_names(context, option, [each]) or [] for each in given] or None


def _split_pairs(context: object, option: object, given: Sequence[str]) -> dict[str, str] | None:
    return (
        dict(each.rpartition("=")[::2] for each in _split_names(context, option, given) or ())
        or None
    )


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
    return list(map(_import_function, _split_names(context, option, given) or ())) or None


_SPLITTERS = {
    checks.SENTINELS: _split_sentinels,
    checks.NAMES: _split_names,
    checks.NAME_LISTS: _split_lists,
    checks.DIRECTIONS: _split_pairs,
}


def _option(field: dataclasses.Field[Any]) -> Callable[[Function], Function]:
    check, name = field.metadata["check"], field.name.replace("_", "-")
    shown = "" if field.default in (None, ()) else f"  [default: {field.default}]"
    settings: dict[str, Any] = {"help": field.metadata["help"] + shown, "metavar": check.metavar}
    if field.name == "verbose":
        return click.option(
            "--verbose/--quiet", default=True, help="Show progress, or only problems."
        )
    if check is checks.FLAG:
        return click.option(f"--{name}/--no-{name}", default=None, help=settings["help"])
    if field.name == "valid":
        settings |= {"multiple": True, "metavar": "DATA", "callback": lambda *a: list(a[2]) or None}
    elif field.name == "objective":
        settings |= {
            "callback": lambda *a: _import_function(a[2]),
            "metavar": "|".join([*OBJECTIVES, "MODULE:NAME"]),
        }
    elif field.name in ("metrics", "callbacks"):
        settings |= {"multiple": True, "callback": _import_functions}
    elif check in _SPLITTERS:
        settings |= {"multiple": True, "callback": _SPLITTERS[check]}
    return click.option(f"--{name}", **settings)


def _parameters(groups: Sequence[str], *others: str) -> Callable[[Function], Function]:
    def decorate(function: Function) -> Function:
        for field in reversed(fields_of(TRAIN_GROUPS)):
            if field.metadata["group"] in groups or field.name in others:
                function = _option(field)(function)
        return function

    return decorate


class _Command(click.Command):
    """Ends a user's mistake with one message, and leaves tracebacks for our own."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            known = [str(each.name) for each in self.params]
            advice = suggest(error.option_name.lstrip("-").replace("-", "_"), known)
            advice = advice.replace("_", "-").replace("mean '", "mean '--")
            raise click.UsageError(f"No such option: {error.option_name}.{advice}", ctx) from None

    def invoke(self, ctx: click.Context) -> Any:
        # Arrow's own allocator holds on to tens of megabytes that it no longer uses.
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
        try:
            with unwinding_on_signals():
                from ooboost.resources import OWNS_PROCESS

                token = OWNS_PROCESS.set(True)
                ctx.call_on_close(lambda: OWNS_PROCESS.reset(token))
                return super().invoke(ctx)
        except OOBoostError as error:
            click.echo(f"Error: {error}", err=True)
            ctx.exit(2 if isinstance(error, ParameterError) else 1)
        except KeyboardInterrupt:
            click.echo("Interrupted.", err=True)
            ctx.exit(_INTERRUPTED)


def _data(paths: Sequence[str]) -> str | list[str]:
    return paths[0] if len(paths) == 1 else list(paths)


_first_rounds = click.option(
    "--n-rounds", type=int, metavar="N", help="Use only the model's first rounds."
)


def _load(model: str, options: dict[str, Any]) -> ooboost.Model:
    from ooboost.model.ensemble import require_room_for
    from ooboost.resources import Resources

    require_room_for(model, Resources(settle({"memory": options["memory"]}, [RESOURCES], "load")))
    return ooboost.load(model)


def _report(message: str, options: dict[str, Any]) -> None:
    if options["verbose"]:
        click.echo(message, err=True)


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="ooboost")
def main() -> None:
    """Gradient-boosted trees, trained straight from files larger than memory.

    DATA is a CSV or Parquet file, a folder, a glob, several of those, or a store.
    """
    # NumPy would start a thread a core for linear algebra, and they spin while the job begins.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


@main.command(cls=_Command)
@click.argument("data", nargs=-1, required=True)
@click.option("-o", "--out", required=True, metavar="MODEL", help="The model file to write.")
@_parameters(TRAIN_GROUPS)
def train(data: Sequence[str], out: str, **options: Any) -> None:
    """Train a model on DATA."""
    from ooboost.model.ensemble import check_model_output

    check_model_output(out)
    options["valid"] = options["valid"] and _data(options["valid"])
    model = ooboost.train(_data(data), **options)
    model.save(out)
    if model.stopped_by == "memory":
        raise click.ClickException(f"{out} holds only {model.n_rounds} rounds. Raise --memory.")
    _report(f"Saved {model.n_rounds} rounds to {out}", options)


@main.command(cls=_Command)
@click.argument("data", nargs=-1, required=True)
@click.option("-o", "--out", required=True, metavar="STORE", help="The folder to write.")
@_parameters(PREPARE_GROUPS)
def prepare(data: Sequence[str], out: str, **options: Any) -> None:
    """Bin DATA into a store, to train on as often as you like."""
    with ooboost.prepare(_data(data), out, **options) as store:
        _report(f"Saved {store.n_rows:,} rows to {out}", options)


@main.command(cls=_Command)
@click.argument("store")
@click.argument("data", nargs=-1, required=True)
@_parameters([RESOURCES])
def append(store: str, data: Sequence[str], **options: Any) -> None:
    """Add DATA to STORE, without binning the rest again."""
    with ooboost.open_store(store) as opened:
        _report(str(opened.append(_data(data), **options)), options)


@main.command(cls=_Command)
@click.argument("store")
@click.argument("data", nargs=-1)
@_parameters([RESOURCES])
def update(store: str, data: Sequence[str], **options: Any) -> None:
    """Make STORE match its folder or glob, or from now on DATA."""
    with ooboost.open_store(store) as opened:
        _report(str(opened.update(_data(data) or None, **options)), options)


@main.command(cls=_Command)
@click.argument("model")
@click.option("--n-rounds", type=int, required=True, metavar="N", help="The rounds to keep.")
@click.option("-o", "--out", required=True, metavar="MODEL", help="The model file to write.")
def truncate(model: str, n_rounds: int, out: str) -> None:
    """Cut MODEL to its first rounds."""
    ooboost.load(model).truncate(n_rounds).save(out)


@main.command(cls=_Command)
@click.argument("model")
@click.argument("data", nargs=-1, required=True)
@click.option(
    "-o", "--out", required=True, metavar="FILE", help="A .parquet, .csv or .csv.gz file."
)
@click.option(
    "--keep",
    multiple=True,
    callback=_split_names,
    metavar="NAMES",
    help="Columns to copy, such as ids.",
)
@click.option(
    "--output",
    default="response",
    show_default=True,
    metavar="response|rate|margin|label|leaf",
    help="What to write for each row.",
)
@_first_rounds
@_parameters(SCORE_GROUPS, "offset", "exposure")
def predict(
    model: str, data: Sequence[str], out: str, keep: list[str] | None, **options: Any
) -> None:
    """Score DATA with MODEL, in input order."""
    from ooboost.files import check_output

    check_output(out, [model])
    n_rows = _load(model, options).predict_to(_data(data), out, keep or (), **options)
    _report(f"Saved {n_rows:,} rows to {out}", options)


@main.command(cls=_Command)
@click.argument("model")
@click.argument("data", nargs=-1, required=True)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@_first_rounds
@_parameters(SCORE_GROUPS, *ROLES, "metrics")
def evaluate(model: str, data: Sequence[str], as_json: bool, **options: Any) -> None:
    """Print the metrics of MODEL on DATA."""
    found = _load(model, options).evaluate(_data(data), **options)
    lines = (f"{name}\t{value:.6g}" for name, value in found.items())
    click.echo(json.dumps(found) if as_json else "\n".join(lines))


@main.command(cls=_Command)
@click.argument("data", nargs=-1, required=True)
@click.option(
    "--against",
    multiple=True,
    metavar="REFERENCE",
    help="Data, a store or a model. Show how far each feature has drifted from it.",
)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@_parameters(INSPECT_GROUPS)
def inspect(data: Sequence[str], against: Sequence[str], as_json: bool, **options: Any) -> None:
    """Show how DATA is read, and what training on it needs. DATA may also be a model."""
    report = ooboost.inspect(_data(data), against=_data(against) or None, **options)
    click.echo(report.to_json() if as_json else report)

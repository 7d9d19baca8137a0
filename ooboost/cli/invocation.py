"""What every command has: a file of parameters, results as JSON, and its exit status."""

from __future__ import annotations

import contextlib
import json
import os
import sys
from collections.abc import Mapping
from typing import Any, ClassVar

import click
from click.core import ParameterSource

from ooboost.cli.params_file import read_params
from ooboost.errors import OOBoostError, ParameterError
from ooboost.signals import unwinding_on_signals
from ooboost.spellings import suggest

_FAILED, _MISUSED, _INTERRUPTED = 1, 2, 130
# The key in a context of what --json is to print.
_RESULTS = "ooboost.results"


def record(facts: Mapping[str, Any]) -> None:
    """For --json."""
    click.get_current_context().meta.get(_RESULTS, {}).update(facts)


def show(result: Any, facts: Mapping[str, Any] | None = None) -> None:
    """On standard output. Without `facts`, the result has a `to_json`."""
    if _RESULTS in click.get_current_context().meta:
        record(json.loads(result.to_json()) if facts is None else facts)
    else:
        click.echo(result)


def report(message: str, **facts: Any) -> None:
    """The message is progress, and the facts are for --json."""
    record(facts)
    if click.get_current_context().params.get("verbose"):
        click.echo(message, err=True)


def _describe(kind: str, message: str) -> dict[str, Any]:
    return {"error": {"type": kind, "message": message}}


def _misuse(error: click.UsageError, as_json: bool) -> click.UsageError:
    if as_json:
        click.echo(json.dumps(_describe(ParameterError.__name__, error.format_message())))
    return error


class Command(click.Command):
    """Ends a user's mistake with one message, and leaves tracebacks for our own."""

    # By name, since one file of options may serve them all.
    every: ClassVar[dict[str, click.Command]] = {}

    def __init__(self, *arguments: Any, **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        self.every[str(self.name)] = self
        self.params += [
            click.Option(
                ["--params", "params_file"],
                metavar="FILE",
                help="A TOML file of options. Those that are typed take precedence.",
            ),
            click.Option(["--json", "as_json"], is_flag=True, help="Print one JSON object."),
        ]

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        as_json = "--json" in args
        try:
            return super().parse_args(ctx, args)
        except click.UsageError as error:
            if isinstance(error, click.NoSuchOption):
                known = [str(each.name) for each in self.params]
                advice = suggest(error.option_name.lstrip("-").replace("-", "_"), known)
                advice = advice.replace("_", "-").replace("mean '", "mean '--")
                error = click.UsageError(f"No such option: {error.option_name}.{advice}", ctx)
            raise _misuse(error, as_json) from None

    def invoke(self, ctx: click.Context) -> None:
        # Arrow's own allocator holds on to tens of megabytes that it no longer uses.
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
        results: dict[str, Any] = {}
        if ctx.params.pop("as_json"):
            ctx.meta[_RESULTS] = results
        status: Any = 0
        try:
            # The user's own functions may print.
            output = sys.stderr if _RESULTS in ctx.meta else sys.stdout
            with unwinding_on_signals(), contextlib.redirect_stdout(output):
                self._run(ctx)
        except OOBoostError as error:
            click.echo(f"Error: {error}", err=True)
            family = next(each for each in type(error).__mro__ if OOBoostError in each.__bases__)
            results |= _describe(family.__name__, str(error))
            status = _MISUSED if family is ParameterError else _FAILED
        except KeyboardInterrupt:
            click.echo("Interrupted.", err=True)
            results |= _describe(KeyboardInterrupt.__name__, "Interrupted.")
            status = _INTERRUPTED
        except SystemExit as ending:
            results |= _describe(SystemExit.__name__, "Terminated.")
            status = ending.code
        if _RESULTS in ctx.meta:
            click.echo(json.dumps(results))
        ctx.exit(status)

    def _run(self, ctx: click.Context) -> None:
        from ooboost.resources import OWNS_PROCESS

        if (path := ctx.params.pop("params_file")) is not None:
            for name, value in read_params(path, ctx, self.every).items():
                if ctx.get_parameter_source(name) is not ParameterSource.COMMANDLINE:
                    ctx.params[name] = value
        token = OWNS_PROCESS.set(True)
        ctx.call_on_close(lambda: OWNS_PROCESS.reset(token))
        super().invoke(ctx)


class Commands(click.Group):
    command_class = Command

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        as_json = "--json" in args
        try:
            return super().resolve_command(ctx, args)
        except click.UsageError as error:
            raise _misuse(error, as_json) from None

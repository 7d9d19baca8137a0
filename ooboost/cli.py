"""The `ooboost` command."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from typing import Any

import click

import ooboost
from ooboost.errors import OOBoostError, ParameterError
from ooboost.flags import parameters, split_names
from ooboost.params import (
    CV_GROUPS,
    INSPECT_GROUPS,
    MEASURED_ROLES,
    PREPARE_GROUPS,
    RESOURCES,
    SCORE_GROUPS,
    SELECT_GROUPS,
    TRAIN_GROUPS,
    TUNE_GROUPS,
    settle,
)
from ooboost.signals import unwinding_on_signals
from ooboost.spellings import suggest

_INTERRUPTED = 130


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


_keep = click.option(
    "--keep",
    multiple=True,
    callback=split_names,
    metavar="NAMES",
    help="Columns to copy, such as ids.",
)
_as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")


def _check_model_output(out: str | None, other: str | None = None) -> None:
    from ooboost.files import check_output
    from ooboost.model.ensemble import check_model_output

    target = None if out is None else check_model_output(out)
    if other is not None and target == check_output(other):
        raise ParameterError(f"{other} is named for two outputs.")


def _save(model: ooboost.Model, out: str, options: dict[str, Any]) -> None:
    model.save(out)
    if model.stopped_by == "memory":
        raise click.ClickException(f"{out} holds only {model.n_rounds} rounds. Raise --memory.")
    _report(f"Saved {model.n_rounds} rounds to {out}", options)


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
@parameters(TRAIN_GROUPS)
def train(data: Sequence[str], out: str, **options: Any) -> None:
    """Train a model on DATA."""
    _check_model_output(out)
    options["valid"] = options["valid"] and _data(options["valid"])
    _save(ooboost.train(_data(data), **options), out, options)


@main.command(cls=_Command)
@click.argument("data", nargs=-1, required=True)
@click.option("-o", "--out", metavar="MODEL", help="A file for the mean of the folds' models.")
@click.option("--scores", metavar="FILE", help="A .parquet or .csv file for out-of-fold scores.")
@_keep
@_as_json
@parameters(CV_GROUPS)
def cv(
    data: Sequence[str],
    out: str | None,
    scores: str | None,
    keep: list[str] | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Cross-validate on DATA."""
    from ooboost.files import check_output
    from ooboost.readers.writers import output_format
    from ooboost.selection.cross_validation import cross_validate

    _check_model_output(out, scores)
    if scores is not None:
        output_format(scores)
        check_output(scores, data)
    elif keep:
        raise ParameterError("--keep is for the file of --scores.")
    found = cross_validate(_data(data), options, scores, keep or ())
    click.echo(found.to_json() if as_json else found)
    if out is not None:
        _save(found.model, out, options)
    if scores is not None:
        _report(f"Saved {found.predict_to(scores, keep or ()):,} rows to {scores}", options)


@main.command(cls=_Command)
@click.argument("data", nargs=-1, required=True)
@click.option("-o", "--out", metavar="MODEL", help="A file for the model with the best parameters.")
@_as_json
@parameters(TUNE_GROUPS)
def tune(data: Sequence[str], out: str | None, as_json: bool, **options: Any) -> None:
    """Search for the parameters that suit DATA. It needs Optuna."""
    _check_model_output(out, options["study"])
    found = ooboost.tune(_data(data), **options)
    click.echo(found.to_json() if as_json else found)
    if out is not None:
        _save(found.model, out, options)


@main.command(cls=_Command)
@click.argument("data", nargs=-1, required=True)
@click.option("-o", "--out", metavar="MODEL", help="A file for the model of the kept features.")
@_as_json
@parameters(SELECT_GROUPS)
def select(data: Sequence[str], out: str | None, as_json: bool, **options: Any) -> None:
    """Find the features of DATA that are worth keeping."""
    _check_model_output(out)
    found = ooboost.select_features(_data(data), **options)
    click.echo(found.to_json() if as_json else found)
    if out is not None:
        if found.model is None:
            raise click.ClickException("No feature was kept, so there is no model to save.")
        _save(found.model, out, options)


@main.command(cls=_Command)
@click.argument("data", nargs=-1, required=True)
@click.option("-o", "--out", required=True, metavar="STORE", help="The folder to write.")
@parameters(PREPARE_GROUPS)
def prepare(data: Sequence[str], out: str, **options: Any) -> None:
    """Bin DATA into a store, to train on as often as you like."""
    with ooboost.prepare(_data(data), out, **options) as store:
        _report(f"Saved {store.n_rows:,} rows to {out}", options)


@main.command(cls=_Command)
@click.argument("store")
@click.argument("data", nargs=-1, required=True)
@parameters([RESOURCES])
def append(store: str, data: Sequence[str], **options: Any) -> None:
    """Add DATA to STORE, without binning the rest again."""
    with ooboost.open_store(store) as opened:
        _report(str(opened.append(_data(data), **options)), options)


@main.command(cls=_Command)
@click.argument("store")
@click.argument("data", nargs=-1)
@parameters([RESOURCES])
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
@_keep
@click.option(
    "--output",
    default="response",
    show_default=True,
    metavar="response|rate|margin|label|leaf|contributions",
    help="What to write for each row.",
)
@_first_rounds
@parameters(SCORE_GROUPS, "offset", "exposure")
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
@_as_json
@_first_rounds
@parameters(SCORE_GROUPS, *MEASURED_ROLES, "metrics")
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
@_as_json
@click.option("--tree", type=int, metavar="N", help="Show that tree of a model, counted from 0.")
@parameters(INSPECT_GROUPS)
def inspect(
    data: Sequence[str], against: Sequence[str], as_json: bool, tree: int | None, **options: Any
) -> None:
    """Show how DATA is read, and what training on it needs. DATA may also be a model."""
    if tree is not None:
        if against or as_json or len(data) > 1:
            raise ParameterError("--tree is for one model, without --against or --json.")
        click.echo(_load(data[0], options).tree_text(tree))
        return
    report = ooboost.inspect(_data(data), against=_data(against) or None, **options)
    click.echo(report.to_json() if as_json else report)


@main.command(cls=_Command)
@click.argument("model")
@click.argument("data", nargs=-1)
@click.option("-o", "--out", required=True, metavar="FILE", help="The .html file to write.")
@click.option("--n-rows", type=int, metavar="N", help="The rows to sample.  [default: 100000]")
@click.option("--label", metavar="CLASS", help="The class to show, of many. Unset, the last.")
@parameters(SCORE_GROUPS, *MEASURED_ROLES)
def explain(model: str, data: Sequence[str], out: str, **options: Any) -> None:
    """Write a report on MODEL, as it does on DATA. It needs matplotlib."""
    ooboost.explain(_load(model, options), _data(data) or None, out, **options)
    _report(f"Saved the report to {out}", options)

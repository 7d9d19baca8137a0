"""The `ooboost` command."""

from __future__ import annotations

import dataclasses
import functools
import os
from collections.abc import Sequence
from typing import Any

import click

import ooboost
from ooboost.cli.flags import parameters, read_json, split_names, typed_labels
from ooboost.cli.invocation import Commands, record, report, show
from ooboost.errors import DataError, ParameterError, ResourceError
from ooboost.params import (
    CLUSTER,
    CV_GROUPS,
    IMPORT_OPTIONS,
    INSPECT_GROUPS,
    MEASURED_ROLES,
    PREPARE_GROUPS,
    RESOURCES,
    SCORE_GROUPS,
    SELECT_GROUPS,
    TRAIN_GROUPS,
    TUNE_GROUPS,
    asks_for_cluster,
    settle,
)


def _data(paths: Sequence[str]) -> str | list[str]:
    return paths[0] if len(paths) == 1 else list(paths)


_first_rounds = click.option(
    "--n-rounds", type=int, metavar="N", help="Use only the model's first rounds."
)


_names = functools.partial(click.option, multiple=True, callback=split_names, metavar="NAMES")
_keep = _names("--keep", help="Columns to copy, such as ids.")
_model_out = click.option(
    "-o", "--out", required=True, metavar="MODEL", help="The model file to write."
)


def _check_model_output(out: str | None, other: str | None = None) -> None:
    from ooboost.files import check_output
    from ooboost.model.ensemble import check_model_output

    target = None if out is None else check_model_output(out)
    if other is not None and target == check_output(other):
        raise ParameterError(f"{other} is named for two outputs.")


def _save(model: ooboost.Model, out: str) -> None:
    model.save(out)
    if model.stopped_by == "memory":
        record({"model": out})
        raise ResourceError(f"{out} holds only {model.n_rounds} rounds. Raise --memory.")
    report(f"Saved {model.n_rounds} rounds to {out}", model=out)


def _save_described(model: ooboost.Model, out: str) -> None:
    last = model.n_rounds - 1
    metrics = {
        name: {metric: values[last] for metric, values in by_metric.items()}
        for name, by_metric in model.history.items()
        # A trial's rounds are not the model's.
        if name != "trial" and all(values[last] is not None for values in by_metric.values())
    }
    facts = {name: getattr(model, name) for name in ("objective", "n_rounds", "stopped_by")}
    record(facts | {"metrics": metrics, "params": model.params})
    _save(model, out)


def _load(model: str, options: dict[str, Any]) -> ooboost.Model:
    from ooboost.model.ensemble import require_room_for
    from ooboost.resources import Resources

    require_room_for(model, Resources(settle({"memory": options["memory"]}, [RESOURCES], "load")))
    return ooboost.load(model)


@click.group(
    cls=Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="ooboost")
def main() -> None:
    """Gradient-boosted trees, trained straight from files larger than memory.

    DATA is a CSV or Parquet file, a folder, a glob, several of those, or a store.
    """
    # NumPy would start a thread a core for linear algebra, and they spin while the job begins.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


@main.command()
@click.argument("data", nargs=-1, required=True)
@_model_out
@parameters(TRAIN_GROUPS)
def train(data: Sequence[str], out: str, **options: Any) -> None:
    """Train a model on DATA."""
    _check_model_output(out)
    _save_described(ooboost.train(_data(data), **options), out)


@main.command()
@click.argument("data", nargs=-1, required=True)
@click.option("-o", "--out", metavar="MODEL", help="A file for the mean of the folds' models.")
@click.option("--scores", metavar="FILE", help="A .parquet or .csv file for out-of-fold scores.")
@_keep
@parameters(CV_GROUPS)
def cv(
    data: Sequence[str],
    out: str | None,
    scores: str | None,
    keep: list[str] | None,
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
    show(found)
    if out is not None:
        _save(found.model, out)
    if scores is not None:
        report(
            f"Saved {found.predict_to(scores, keep or ()):,} rows to {scores}", scores_file=scores
        )


@main.command()
@click.argument("data", nargs=-1, required=True)
@click.option("-o", "--out", metavar="MODEL", help="A file for the model with the best parameters.")
@parameters(TUNE_GROUPS)
def tune(data: Sequence[str], out: str | None, **options: Any) -> None:
    """Search for the parameters that suit DATA. It needs Optuna."""
    _check_model_output(out, options["study"])
    found = ooboost.tune(_data(data), **options)
    show(found)
    if out is not None:
        _save(found.model, out)


@main.command()
@click.argument("data", nargs=-1, required=True)
@click.option("-o", "--out", metavar="MODEL", help="A file for the model of the kept features.")
@parameters(SELECT_GROUPS)
def select(data: Sequence[str], out: str | None, **options: Any) -> None:
    """Find the features of DATA that are worth keeping."""
    _check_model_output(out)
    found = ooboost.select_features(_data(data), **options)
    show(found)
    if out is not None:
        if found.model is None:
            raise DataError("No feature was kept, so there is no model to save.")
        _save(found.model, out)


@main.command()
@click.argument("data", nargs=-1, required=True)
@click.option("-o", "--out", required=True, metavar="STORE", help="The folder to write.")
@parameters(PREPARE_GROUPS)
def prepare(data: Sequence[str], out: str, **options: Any) -> None:
    """Bin DATA into a store, to train on as often as you like."""
    with ooboost.prepare(_data(data), out, **options) as store:
        report(f"Saved {store.n_rows:,} rows to {out}", store=out, n_rows=store.n_rows)


@main.command()
@click.argument("store")
@click.argument("data", nargs=-1, required=True)
@parameters([RESOURCES])
def append(store: str, data: Sequence[str], **options: Any) -> None:
    """Add DATA to STORE, without binning the rest again."""
    with ooboost.open_store(store) as opened:
        changes = opened.append(_data(data), **options)
    report(str(changes), **dataclasses.asdict(changes))


@main.command()
@click.argument("store")
@click.argument("data", nargs=-1)
@parameters([RESOURCES])
def update(store: str, data: Sequence[str], **options: Any) -> None:
    """Make STORE match its folder or glob, or from now on DATA."""
    with ooboost.open_store(store) as opened:
        changes = opened.update(_data(data) or None, **options)
    report(str(changes), **dataclasses.asdict(changes))


@main.command()
@click.argument("model")
@click.option("--n-rounds", type=int, required=True, metavar="N", help="The rounds to keep.")
@_model_out
def truncate(model: str, n_rounds: int, out: str) -> None:
    """Cut MODEL to its first rounds."""
    _save_described(ooboost.load(model).truncate(n_rounds), out)


@main.command()
@click.argument("model")
@click.option("-o", "--out", required=True, metavar="FILE", help="A .json or .onnx file.")
@click.option(
    "--format", "export_format", metavar="xgboost|onnx", help="Unset, it follows the file's ending."
)
@click.option("--encoded", is_flag=True, help="For XGBoost: rows will come as a matrix of codes.")
@_first_rounds
def export(
    model: str, out: str, export_format: str | None, encoded: bool, n_rounds: int | None
) -> None:
    """Write MODEL for XGBoost or for an ONNX runtime."""
    loaded = ooboost.load(model)
    loaded = loaded if n_rounds is None else loaded.truncate(n_rounds)
    loaded.export(out, export_format, encoded=encoded)
    record({"export": out, "features": loaded.feature_names, "levels": loaded.levels})


@main.command("import")
@click.argument("file")
@_model_out
@_names("--feature-names", help="New names for all the features, in their order.")
@_names("--classes", help="The labels that 0, 1 and so on stood for.")
@click.option(
    "--levels",
    metavar="FILE",
    callback=read_json,
    help="JSON with a column's categories in the order of their codes, or their count.",
)
@parameters([], *IMPORT_OPTIONS, "verbose")
def import_(file: str, out: str, classes: Any, verbose: bool, **options: Any) -> None:
    """Make a model from XGBoost's JSON or LightGBM's text."""
    _check_model_output(out)
    labels = classes and typed_labels(classes)
    _save_described(ooboost.import_model(file, classes=labels, **options), out)


@main.command()
@click.argument("model")
@click.argument("data", nargs=-1, required=True)
@click.option(
    "-o",
    "--out",
    required=True,
    metavar="FILE",
    help="A .parquet, .csv or .csv.gz file, or on a cluster a new folder.",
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
@parameters([*SCORE_GROUPS, CLUSTER], "offset", "exposure")
def predict(
    model: str, data: Sequence[str], out: str, keep: list[str] | None, **options: Any
) -> None:
    """Score DATA with MODEL, in input order."""
    from ooboost.files import check_output

    if not asks_for_cluster(options):
        check_output(out, [model])
    n_rows = _load(model, options).predict_to(_data(data), out, keep or (), **options)
    report(f"Saved {n_rows:,} rows to {out}", scores_file=out, n_rows=n_rows)


@main.command()
@click.argument("model")
@click.argument("data", nargs=-1, required=True)
@_first_rounds
@parameters(SCORE_GROUPS, *MEASURED_ROLES, "metrics")
def evaluate(model: str, data: Sequence[str], **options: Any) -> None:
    """Print the metrics of MODEL on DATA."""
    found = _load(model, options).evaluate(_data(data), **options)
    lines = (f"{name}\t{value:.6g}" for name, value in found.items())
    show("\n".join(lines), found)


@main.command()
@click.argument("data", nargs=-1, required=True)
@click.option(
    "--against",
    multiple=True,
    metavar="REFERENCE",
    help="Data, a store or a model. Show how far each feature has drifted from it.",
)
@click.option("--tree", type=int, metavar="N", help="Show that tree of a model, counted from 0.")
@parameters(INSPECT_GROUPS)
def inspect(data: Sequence[str], against: Sequence[str], tree: int | None, **options: Any) -> None:
    """Show how DATA is read, and what training on it needs. DATA may also be a model."""
    if tree is not None:
        if against or len(data) > 1:
            raise ParameterError("--tree is for one model, without --against.")
        text = _load(data[0], options).tree_text(tree)
        show(text, {"tree": text})
    else:
        show(ooboost.inspect(_data(data), against=_data(against) or None, **options))


@main.command()
@click.argument("model")
@click.argument("data", nargs=-1)
@click.option("-o", "--out", required=True, metavar="FILE", help="The .html file to write.")
@click.option("--n-rows", type=int, metavar="N", help="The rows to sample.  [default: 100000]")
@click.option("--label", metavar="CLASS", help="The class to show, of many. Unset, the last.")
@parameters(SCORE_GROUPS, *MEASURED_ROLES)
def explain(model: str, data: Sequence[str], out: str, **options: Any) -> None:
    """Write a report on MODEL, as it does on DATA. It needs matplotlib."""
    if not data:
        # A file of options may have them for other commands.
        options |= dict.fromkeys(MEASURED_ROLES)
    ooboost.explain(_load(model, options), _data(data) or None, out, **options)
    report(f"Saved the report to {out}", report=out)

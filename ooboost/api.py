"""The library's entry points."""

from __future__ import annotations

import contextlib
import json
from typing import Any

from ooboost.boosting.booster import Booster
from ooboost.boosting.plan import estimate_least_memory
from ooboost.boosting.validation import open_validation
from ooboost.errors import ParameterError
from ooboost.files import PathLike
from ooboost.inspection.subjects import inspect
from ooboost.metrics import choose_metrics
from ooboost.model.model import Model, load
from ooboost.objectives import choose_objective
from ooboost.params import BINS, COLUMNS, PREPARE_GROUPS, TRAIN_GROUPS, Params, settle
from ooboost.progress import logger, showing_progress
from ooboost.readers import Sparsity
from ooboost.resources import Resources
from ooboost.schema import Feature, Schema, Target
from ooboost.store.changes import Changes
from ooboost.store.folder import create_store, is_store, open_store, opening_store
from ooboost.store.ingest import Destination, Extras, ingest, ingest_like
from ooboost.store.origins import has_other_files
from ooboost.store.roles import Table, choose_features, open_training_table
from ooboost.store.store import Store

__all__ = ["Changes", "Model", "Store", "inspect", "load", "open_store", "prepare", "train"]


def prepare(data: Any, path: PathLike, target: Any = None, **options: Any) -> Store:
    """Bins `data` into a store at `path`, to train on as often as you like.

    It takes the Columns, Reading, Bins and Resources parameters. An earlier store is replaced.
    """
    params = settle({"target": target, **options}, PREPARE_GROUPS, "prepare")
    if is_store(data):
        raise ParameterError("That data is a store already. Prepare one from files or a table.")
    resources = Resources(params)
    with showing_progress(params.verbose):
        table = _open_training_table(data, params)
        return create_store(path, lambda place: ingest(table, params, resources, place))


def train(data: Any, target: Any = None, **options: Any) -> Model:
    """Trains a model on files, a table in memory, or a store.

    docs/parameters.md lists the options.
    """
    options = {"target": target, **options}
    params = settle(options, TRAIN_GROUPS, "train")
    if params.early_stopping_rounds is not None and params.valid is None:
        raise ParameterError("early_stopping_rounds needs validation data. Set valid.")
    resources = Resources(params)
    with showing_progress(params.verbose), contextlib.ExitStack() as opened:
        if is_store(data):
            store = opened.enter_context(opening_store(data))
            _check_store(store, params, {name for name in options if options[name] is not None})
            tables = open_validation(store.schema, params, None)
        else:
            table = _open_training_table(data, params)
            # Opened first, so that a mistake in them costs no pass over the training rows.
            tables = open_validation(_outline(table, params), params, table)
            store = opened.enter_context(_ingest_for_training(table, params, resources))
        objective = choose_objective(store.schema.target, params.objective, params.positive_label)
        choose_metrics(objective, params.metrics)
        logger.info(
            "Training on %s rows and %d features, with the objective %s",
            *(f"{store.n_rows:,}", len(store.schema.features), objective.loss.name),
        )
        valid = {
            name: opened.enter_context(ingest_like(store, table, objective, resources, None))
            for name, table in tables.items()
        }
        return Model(Booster(store, valid, objective, params, resources).run())


def _open_training_table(data: Any, params: Params) -> Table:
    table = open_training_table(data, params)
    if table.target is None:
        raise ParameterError("Name the column to predict with target.")
    return table


def _ingest_for_training(table: Table, params: Params, resources: Resources) -> Store:
    def training_memory(sparsity: Sparsity) -> int:
        return estimate_least_memory(sparsity, params, resources.n_threads)

    return ingest(
        table, params, resources, Destination.temporary(resources), Extras(training_memory)
    )


def _outline(table: Table, params: Params) -> Schema:
    """The schema as far as a table's header shows it: without levels or labels."""
    assert table.target is not None
    features = tuple(
        Feature(name, kind.value) for name, kind in choose_features(table, params).items()
    )
    target = Target(table.target, table.source.kinds[table.target].value, None)
    return table.schema(features, target, params)


def _check_store(store: Store, params: Params, given: set[str]) -> None:
    """Columns and bins were settled when the store was made, and may only be repeated."""
    for name in given & {*params.of_groups(COLUMNS, BINS), "where"} - {"seed"}:
        if _as_saved(getattr(params, name)) != _as_saved(store.settings[name]):
            raise ParameterError(
                f"{name} was settled when the store was prepared. Leave it out, or prepare the "
                "store again."
            )
    store.check_sources()
    if has_other_files(store):
        logger.warning(
            "Files have been added to or removed from %s since the store was made. Training uses "
            "the rows that it had then. Update the store to follow them.",
            ", ".join(store.settings["data"]),
        )


def _as_saved(value: Any) -> str:
    return json.dumps(value, sort_keys=True, default=repr)

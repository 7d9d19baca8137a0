"""Takes a job from its data and options to binned rows."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import json
import math
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from ooboost.boosting import inheritance
from ooboost.boosting.checkpoint import Checkpoint, opening_checkpoint
from ooboost.boosting.job import Job
from ooboost.boosting.narrowing import narrow_store
from ooboost.boosting.plan import MODEL_COPIES, estimate_least_memory
from ooboost.boosting.site import Site
from ooboost.boosting.starts import Margins, Start, StartingMargins
from ooboost.boosting.suitability import check_suitability
from ooboost.boosting.validation import open_validation
from ooboost.errors import ParameterError
from ooboost.growing.constraints import Constraints
from ooboost.growing.cuda.device import open_device
from ooboost.metrics.catalog import choose_metrics
from ooboost.model.ensemble import Ensemble
from ooboost.model.recoding import recode
from ooboost.objectives import Loss, Objective, choose_objective, named_loss
from ooboost.params import ALL_GROUPS, BINS, COLUMNS, FOLDS, Params, settle
from ooboost.progress import logger, showing_progress
from ooboost.readers import Kind
from ooboost.resources import Resources
from ooboost.schema import Feature, Schema, Target
from ooboost.signals import unwinding_on_termination
from ooboost.store.folder import is_store, opening_store
from ooboost.store.ingest import Destination, Extras, ingest, ingest_like
from ooboost.store.origins import has_other_files
from ooboost.store.roles import Table, choose_features, open_labelled_table
from ooboost.store.store import Store
from ooboost.store.survey import Precedent


@contextlib.contextmanager
def opening_job(
    data: Any,
    options: Mapping[str, Any],
    groups: Collection[str],
    name: str,
    opener: type[Opener] | None = None,
) -> Iterator[Job]:
    asked = settle(options, groups, name)
    # Settled, since a value such as a generator of names can be read only once.
    given = {key: getattr(asked, key) for key, value in options.items() if value is not None}
    if FOLDS in groups and given.keys() & {"valid", "valid_where"}:
        raise ParameterError(f"{name} holds out its own rows, so it takes no valid.")
    if FOLDS in groups and callable(asked.objective) and not asked.metrics:
        raise ParameterError(f"With your own objective, name the metrics for {name} to measure.")
    has_no_watch = name == "train" and asked.valid is None and not asked.chooses_rounds
    if asked.early_stopping_rounds is not None and has_no_watch:
        raise ParameterError(
            "early_stopping_rounds needs validation data. Set valid, or for a new gbtree model "
            "leave n_estimators unset."
        )
    with showing_progress(asked.verbose), contextlib.ExitStack() as opened:
        yield (opener or Opener)(given, Resources(asked), opened).open(data)


class Opener:
    def __init__(
        self, given: dict[str, Any], resources: Resources, opened: contextlib.ExitStack
    ) -> None:
        self._given, self._resources, self._opened = given, resources, opened
        self._earlier = earlier = inheritance.open_earlier(given.get("init_model"), self._resources)
        inherited = inheritance.inherited_options(earlier) if earlier else {}
        self._params = params = settle(inherited | given, ALL_GROUPS, "train")
        self._set = {*inherited, *given}
        self._table: Table | None = None
        if earlier is not None:
            inheritance.check_params(earlier, params)
        if named_loss(params) is Loss.custom and params.valid is not None and not params.metrics:
            raise ParameterError("With your own objective, name the metrics to measure on valid.")
        self._checkpoint: Checkpoint | None = None
        self._margins: list[Margins] = []
        self._site = Site(resources)

    def open(self, data: Any) -> Job:
        store, tables = self._open_store(data) if is_store(data) else self._open_table(data)
        objective = self._choose_objective(store.schema)
        check_suitability(self._params, objective.loss, objective.n_outputs, store.schema.roles)
        choose_metrics(objective, self._params.metrics, bool(store.schema.group))
        if self._params.booster == "forest" and "colsample_bynode" not in self._set:
            n_features = len(store.schema.features)
            share = math.isqrt(n_features) / n_features if objective.classes else 1.0
            self._params = dataclasses.replace(self._params, colsample_bynode=share)
        logger.info(
            "Training on %s rows and %d features, with the objective %s",
            *(f"{store.n_rows:,}", len(store.schema.features), objective.loss.name),
        )
        valid = {name: self._bin_like(store, table, objective) for name, table in tables.items()}
        for each in (self._earlier, self._checkpoint and self._checkpoint.saved):
            self._resources.reserved += (MODEL_COPIES - 1) * each.forest.n_bytes if each else 0
        start = Start(self._earlier, self._margins) if self._earlier else None
        settings = (self._params, self._resources, self._site, frozenset(self._set))
        return Job(store, valid, objective, *settings, self._table, start, self._checkpoint)

    def _choose_objective(self, schema: Schema) -> Objective:
        if self._earlier is not None:
            return inheritance.keep_objective(self._earlier, schema)
        return choose_objective(schema.target, self._params)

    def _begin(self, outline: Schema) -> None:
        """Finds the job's plain mistakes first, so that they cost no time and leave no folder."""
        check_suitability(self._params, named_loss(self._params), 1, outline.roles)
        Constraints(outline.features, self._params)
        if self._params.device == "cuda":
            open_device()
        if self._params.checkpoint is not None:
            self._opened.enter_context(unwinding_on_termination())
            checkpoint = opening_checkpoint(self._params, self._earlier)
            self._checkpoint = self._opened.enter_context(checkpoint)
            self._earlier = self._checkpoint.first_rounds or self._earlier

    def _watch_rows(self) -> StartingMargins | None:
        if self._earlier is None:
            return None
        margins = StartingMargins(self._earlier, self._resources)
        self._margins.append(margins)
        self._opened.callback(margins.close)
        return margins

    def _bin_like(self, store: Store, table: Table, objective: Objective) -> Store:
        own = ingest_like(store, table, objective, self._resources, self._watch_rows())
        return self._opened.enter_context(own)

    def _open_store(self, data: Any) -> tuple[Store, dict[str, Table]]:
        store = self._opened.enter_context(opening_store(data))
        _check_store(store, self._params, set(self._given))
        store = narrow_store(store, self._params, self._earlier.schema if self._earlier else None)
        free = self._set & {"seed", "tree_method"}
        settled = {
            name: store.settings[name] for name in self._params.of_groups(BINS).keys() - free
        }
        self._params = dataclasses.replace(self._params, **settled)
        if self._params.tree_method == "exact" and store.bins.implied is None:
            raise ParameterError(
                f"{store.path} has no raw numbers, which exact splits need. Prepare it with "
                "tree_method='exact', or train with tree_method='hist'."
            )
        schema = store.schema
        if self._earlier is not None:
            schema = inheritance.merge_schemas(self._earlier, schema, self._given)
        tables = open_validation(schema, self._params, None)
        self._begin(schema)
        return self._continue_on(store, schema), tables

    def _continue_on(self, store: Store, schema: Schema) -> Store:
        """For rows that were binned before this job."""
        if (earlier := self._earlier) is None:
            return store
        self._earlier = dataclasses.replace(
            earlier,
            schema=schema,
            objective=inheritance.keep_objective(earlier, schema),
            forest=recode(earlier.forest, earlier.schema.features, schema.features),
        )
        own_levels = [len(feature.levels or ()) for feature in store.schema.features]
        store, margins = store.with_schema(schema), self._watch_rows()
        assert margins is not None
        margins.score_store(store, own_levels, self._params.without_reading())
        return store

    def _open_table(self, data: Any) -> tuple[Store, dict[str, Table]]:
        params = self._params
        self._table = table = open_labelled_table(data, params)
        # Opened first, so that a mistake in them costs no pass over the training rows.
        outline = self._outline(table)
        tables = open_validation(outline, params, table)
        self._begin(outline)
        if params.booster == "dart" and self._earlier is not None:
            # Dropping an old tree means following its thresholds, wherever they fall in the bins.
            params = dataclasses.replace(params, tree_method="exact")
        return self._bin(table, params, tables), tables

    def _bin(self, table: Table, params: Params, valid: Mapping[str, Table]) -> Store:
        checkpoint, resources = self._checkpoint, self._resources
        if checkpoint is not None and (store := checkpoint.find_store(table)) is not None:
            logger.info("Using the bins in %s", checkpoint.folder)
            return self._continue_on(self._opened.enter_context(store), store.schema)
        extras = make_extras(self._earlier, self._params, resources, self._watch_rows())
        fill = functools.partial(ingest, table, params, resources, extras=extras)
        if checkpoint is not None and checkpoint.may_keep_bins(table):
            store = checkpoint.keep_bins(fill)
        else:
            store = fill(Destination.temporary(resources))
        return self._opened.enter_context(store)

    def _outline(self, table: Table) -> Schema:
        """The schema as far as a table's header shows it: without levels or labels."""
        assert table.target is not None
        if self._earlier is not None:
            inheritance.check_table(self._earlier, table, self._params)
            features = self._earlier.schema.features
        else:
            kinds = choose_features(table, self._params)
            features = tuple(Feature(name, kind.value) for name, kind in kinds.items())
        target = Target(table.target, table.source.kinds[table.target].value, None)
        return table.schema(features, target, self._params)


def make_extras(
    earlier: Ensemble | None, params: Params, resources: Resources, margins: StartingMargins | None
) -> Extras:
    memory = functools.partial(estimate_least_memory, params=params, n_threads=resources.n_threads)
    if earlier is None:
        return Extras(memory)
    keep_target = functools.partial(inheritance.keep_target, earlier)
    precedent, kind = Precedent(earlier.schema.features), Kind(earlier.schema.target.kind)
    return Extras(memory, precedent, keep_target, kind, margins)


def _check_store(store: Store, params: Params, given: set[str]) -> None:
    """Columns and bins were settled when the store was made, and may only be repeated."""
    free = {"seed", "tree_method", "features", "drop"}
    for name in given & {*params.of_groups(COLUMNS, BINS), "where"} - free:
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

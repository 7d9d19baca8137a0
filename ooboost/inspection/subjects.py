"""`inspect`: works out what it has been given, and which report that calls for."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path
from typing import Any

from ooboost.archive import is_archive
from ooboost.errors import DataError, ParameterError
from ooboost.inspection.drift import Reference, measure_drift
from ooboost.inspection.reports import Drift, Summary
from ooboost.inspection.scanning import count_store, count_table, survey_table
from ooboost.inspection.summaries import summarize_model, summarize_store, summarize_table
from ooboost.model.inputs import open_rows
from ooboost.model.model import Model, load
from ooboost.model.profile import MOST_PROFILED_FEATURES, make_profile
from ooboost.params import INSPECT_GROUPS, Params, settle
from ooboost.progress import showing_progress
from ooboost.resources import Resources
from ooboost.store.folder import is_store, opening_store
from ooboost.store.roles import open_training_table
from ooboost.store.sources import is_path


def inspect(
    data: Any, target: Any = None, *, against: Any = None, **options: Any
) -> Summary | Drift:
    """Shows how each column of data, a store or a model is read, and what training will need.

    With `against`, it shows how far each feature has drifted from that reference instead. A model
    is the reference on either side. The options are training's, apart from those for watching.
    """
    params = settle({"target": target, **options}, INSPECT_GROUPS, "inspect")
    resources = Resources(params)
    with showing_progress(params.verbose):
        if against is None:
            return _summarize(data, params, resources)
        if _is_model(data) or (is_store(data) and not _is_model(against) and not is_store(against)):
            data, against = against, data
        if _is_model(data):
            raise ParameterError("Two models cannot be compared. Compare each with data.")
        reference = _reference(against, params, resources)
        return measure_drift(reference, open_rows(data, reference.missing, params, {}), resources)


def _summarize(data: Any, params: Params, resources: Resources) -> Summary:
    if _is_model(data):
        return summarize_model(_open_model(data).ensemble, _model_name(data))
    if is_store(data):
        with opening_store(data) as store:
            return summarize_store(store, params, resources)
    return summarize_table(open_training_table(data, params), params, resources)


def _reference(data: Any, params: Params, resources: Resources) -> Reference:
    if _is_model(data):
        ensemble = _open_model(data).ensemble
        if ensemble.profile is None:
            raise DataError(
                f"There is no profile of the training rows in {_model_name(data)}, as it was "
                f"imported, has format version 1 or has over {MOST_PROFILED_FEATURES:,} features. "
                "Compare with the training data or its store."
            )
        schema = ensemble.schema
        return Reference(_model_name(data), schema.features, schema.missing, ensemble.profile)
    if is_store(data):
        with opening_store(data) as store:
            profile = make_profile(store.bins, count_store(store, resources))
            return Reference(str(store.path), store.schema.features, store.schema.missing, profile)
    table = open_training_table(data, params)
    found = survey_table(table, params, resources).findings
    counts, _ = count_table(table, found.features, found.bins, resources)
    profile = make_profile(found.bins, counts)
    return Reference(table.source.name, found.features, params.missing or {}, profile)


def _is_model(data: Any) -> bool:
    if is_path(data) and os.path.isfile(path := os.path.expanduser(data)):
        with contextlib.suppress(OSError):
            return is_archive(Path(path), "model")
    return isinstance(data, Model)


def _open_model(data: Any) -> Model:
    return data if isinstance(data, Model) else load(data)


def _model_name(data: Any) -> str:
    return "the model" if isinstance(data, Model) else os.fspath(data)

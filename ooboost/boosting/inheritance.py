"""What a job takes over from the model that it continues, and what it may not change."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from ooboost.errors import DataError, ParameterError
from ooboost.model.ensemble import Ensemble, read_ensemble, require_room_for
from ooboost.model.model import Model
from ooboost.objectives import Loss, Objective, find_positive, named_loss
from ooboost.params import LOSS_SETTINGS, Params
from ooboost.readers import Kind
from ooboost.readers.names import matching_names
from ooboost.resources import Resources
from ooboost.schema import MAX_CLASSES, Feature, Missing, Schema, Target, label_key
from ooboost.store.changes import shortened
from ooboost.store.roles import Table, check_columns, match_names
from ooboost.store.sources import is_path


def open_earlier(init_model: Any, resources: Resources) -> Ensemble | None:
    if init_model is None or isinstance(init_model, Model):
        return None if init_model is None else init_model.ensemble
    if not is_path(init_model):
        kind = f"{type(init_model).__module__.partition('.')[0]}.{type(init_model).__name__}"
        advice = " Pass it through import_model." * kind.startswith(("xgboost.", "lightgbm."))
        raise ParameterError(
            f"init_model must be an ooboost model or its path, not a {kind}.{advice}"
        )
    require_room_for(init_model, resources)
    return read_ensemble(Path(init_model).expanduser())


def inherited_options(earlier: Ensemble) -> dict[str, Any]:
    """The rounds are not among them, or else a daily job would double its model every day."""
    options = {name: value for name, value in earlier.params.items() if name != "n_estimators"}
    roles = {role: name for role, name in earlier.schema.roles.items() if name != f"({role})"}
    if earlier.objective.loss is not Loss.custom:
        options["objective"] = earlier.objective.loss.name
    return options | roles | {"missing": earlier.schema.missing or None}


def check_params(earlier: Ensemble, params: Params) -> None:
    objective, intercept = earlier.objective, earlier.origin.intercept
    if (loss := named_loss(params)) is None:
        raise ParameterError("init_model has its own loss function, so pass objective again.")
    if loss is not objective.loss:
        raise _conflict("objective", objective.loss.name, loss.name)
    # The old trees would break a new constraint, and new trees must keep an old one.
    fixed = ["booster", "monotone_constraints", "interaction_constraints", *LOSS_SETTINGS.values()]
    for name in fixed:
        if (getattr(params, name) or None) != (earlier.params[name] or None):
            raise _conflict(name, earlier.params[name], getattr(params, name))
    if (chosen := params.positive_label) is not None:
        classes, own = objective.classes, objective.positive
        if own is None or find_positive(classes, chosen) != own:
            raise _conflict("positive_label", None if own is None else classes[own], chosen)
    if params.intercept is not None and (intercept != params.intercept).any():
        raise _conflict("intercept", intercept.squeeze().tolist(), params.intercept)


def _check_shifts(earlier: Ensemble, roles: Mapping[str, str | None]) -> None:
    for role in ("offset", "exposure"):
        if (earlier.schema.roles[role] is None) != (roles.get(role) is None):
            raise _conflict(role, earlier.schema.roles[role], roles.get(role))


def _conflict(name: str, own: Any, asked: Any) -> ParameterError:
    return ParameterError(f"init_model has {name}={own!r}, which cannot change to {asked!r}.")


def _check_missing(earlier: Ensemble, missing: Missing) -> None:
    own, asked = (
        {name: set(values) for name, values in each.items() if values}
        for each in (earlier.schema.missing, missing)
    )
    if own != asked:
        raise _conflict("missing", earlier.schema.missing, missing)


def check_table(earlier: Ensemble, table: Table, params: Params) -> None:
    """The features stay the model's, so the options that choose them may only agree with it."""
    source, schema = table.source, earlier.schema
    _check_missing(earlier, params.missing or {})
    _check_shifts(earlier, table.roles)
    check_columns(table, schema)
    own = {source.resolve(feature.name): feature for feature in schema.features}
    unwanted = {*match_names(params.drop, source), *table.roles.values()}
    named = set(own if params.features is None else match_names(params.features, source)) - unwanted
    for name in sorted(named ^ set(own)):
        verb = "is a feature of init_model, and must stay one"
        verb = verb if name in own else "is not a feature of init_model, and cannot become one"
        raise ParameterError(f"Column {name!r} {verb}.")
    for name in match_names(params.categorical, source):
        if name in own and own[name].levels is None:
            raise ParameterError(f"Column {name!r} is numeric in init_model, and must stay so.")


def keep_target(earlier: Ensemble, found: Target) -> Target:
    """The model keeps its classes, even those that the new rows lack."""
    own, has = earlier.schema.target, f"The target {found.name!r} has"
    if (own.kind == Kind.TEXT.value) != (found.kind == Kind.TEXT.value):
        raise DataError(f"{has} {found.kind} labels, and init_model has {own.kind} labels.")
    if classes := earlier.objective.classes:
        if found.labels is None:
            raise DataError(f"{has} over {MAX_CLASSES} values, and init_model has classes.")
        known = set(map(_class_key, classes))
        if new := [repr(each) for each in found.labels if _class_key(each) not in known]:
            raise DataError(
                f"{has} a class that init_model lacks: {shortened(new)}. The model's classes are "
                f"{shortened(list(map(repr, classes)))}. Leave those rows out, or start anew."
            )
    return dataclasses.replace(own, name=found.name)


def _class_key(label: Any) -> Any:
    return label_key(label) if isinstance(label, str) else label


def merge_schemas(earlier: Ensemble, stored: Schema, named: Collection[str]) -> Schema:
    """A store's schema, with the model's classes and spellings, and its levels after the store's.

    A role may be another column than the model's only if it is among those `named`.
    """
    _check_missing(earlier, stored.missing)
    _check_shifts(earlier, stored.roles)
    for role, name in earlier.schema.roles.items():
        other = stored.roles[role]
        if role == "time":
            continue  # Added rounds hold no rows out.
        is_same = name == other or (name and other and matching_names(name, [other]))
        if not (is_same or role in named or f"({role})" in (name, other)):
            raise ParameterError(
                f"init_model has {role}={name!r}, and the store has {role}={other!r}."
                + f" If that is meant, pass {role}={other!r}." * (other is not None)
            )
    own = {feature.name: feature for feature in earlier.schema.features}
    unmatched = own.keys() - {feature.name for feature in stored.features}
    respelled = []
    for feature in stored.features:
        matches = [] if feature.name in own else matching_names(feature.name, unmatched)
        if len(matches) == 1:
            unmatched.remove(matches[0])
            feature = dataclasses.replace(feature, name=matches[0])
        respelled.append(feature)
    names = {feature.name for feature in respelled}
    for name in sorted(names ^ set(own)):
        holder, other = ("init_model", "the store") if name in own else ("the store", "init_model")
        raise DataError(f"Column {name!r} is a feature of {holder}, but not of {other}.")
    features = tuple(_merge_feature(each, own[each.name]) for each in respelled)
    return dataclasses.replace(
        stored, features=features, target=keep_target(earlier, stored.target)
    )


def _merge_feature(stored: Feature, own: Feature) -> Feature:
    if stored.kind != own.kind and {stored.kind, own.kind} != {"number", "boolean"}:
        raise DataError(
            f"Column {own.name!r} is read as {own.kind} by init_model, and as {stored.kind} by the "
            "store."
        )
    if stored.levels is None or own.levels is None:
        return stored if stored.kind == own.kind else Feature(own.name, Kind.NUMBER.value)
    levels = tuple(dict.fromkeys([*stored.levels, *own.levels]))
    if len(levels) >= 1 << 16:
        raise DataError(
            f"Column {own.name!r} has {len(levels):,} levels in the store and init_model together, "
            "which is too many. Continue on the store's files instead."
        )
    return dataclasses.replace(stored, levels=levels)


def keep_objective(earlier: Ensemble, schema: Schema) -> Objective:
    return dataclasses.replace(earlier.objective, target=schema.target)

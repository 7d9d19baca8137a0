"""Makes a model of ours from another library's."""

from __future__ import annotations

import codecs
import itertools
import numbers
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ooboost.errors import FormatError, OOBoostError, ParameterError, did_you_mean, insist
from ooboost.model.dropouts import NO_DROPOUTS
from ooboost.model.ensemble import Ensemble, Origin, check_ensemble
from ooboost.model.exchange.foreign import Foreign, ForeignTree, Unnamed, inexpressible
from ooboost.model.exchange.from_lightgbm import read_lightgbm
from ooboost.model.exchange.from_xgboost import read_xgboost
from ooboost.model.model import Model
from ooboost.model.tree import NODE, STATISTICS, Forest, Tree, pack_level_starts
from ooboost.objectives import Loss, find_positive, restate_objective
from ooboost.params import IMPORT_OPTIONS, ROLES, TRAIN_GROUPS, Params, kept_params, settle
from ooboost.readers import Kind
from ooboost.readers.convert import convert
from ooboost.readers.names import positional_names, resolve_name
from ooboost.readers.part import typed_field
from ooboost.readers.sentinels import Sentinels
from ooboost.schema import MAX_CLASSES, Feature, Missing, Schema, Target
from ooboost.spellings import suggest
from ooboost.store.encoding import levels as as_levels
from ooboost.store.levels import MAX_LEVELS

_MOST_FEATURES = 1 << 24
# For each of a feature's codes in the file, ours. It is -1 for a level that is read as missing,
# and None for one that was missing in the other library too.
Codes = dict[int, Any]


def import_model(
    model: Any,
    target: str | None = None,
    *,
    feature_names: Sequence[str] | None = None,
    classes: Sequence[Any] | None = None,
    levels: Mapping[str, Any] | None = None,
    **options: Any,
) -> Model:
    """Reads XGBoost's JSON or LightGBM's text, from a path or from one of their models.

    The other arguments say what such a file does not. docs/switching.md describes them.
    """
    for name in options.keys() - set(IMPORT_OPTIONS):
        advice = suggest(name, [*IMPORT_OPTIONS, "feature_names", "classes", "levels"])
        raise ParameterError(f"import_model has no parameter {name!r}.{advice}")
    given = {name: each for name, each in {"target": target, **options}.items() if each is not None}
    for role in given.keys() & ROLES:
        if not isinstance(given[role], str):
            raise ParameterError(f"{role} must be a column's name, not {given[role]!r}.")
    if not isinstance(levels, Mapping | None):
        raise ParameterError(f"levels must be a dict by column, not {levels!r}.")
    if feature_names is not None:
        given["features"] = feature_names
    # An estimator knows more than its file.
    if isinstance(own := getattr(model, "missing", None), numbers.Real) and own == own:
        given.setdefault("missing", own)
    name, content = _content(model)
    try:
        foreign = _read(content)
        if classes is None and foreign.loss.has_classes:
            classes = getattr(model, "classes_", None)
        return Model(_assemble(foreign, given, classes, levels or {}))
    except FormatError as error:
        raise FormatError(f"Cannot import {name}: {error}.") from None
    except OOBoostError:
        raise
    # A file may hold anything in the place of what is looked for.
    except Exception as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise FormatError(
            f"{name} is damaged, or is no model of XGBoost or LightGBM ({cause})."
        ) from None


def _content(model: Any) -> tuple[str, bytes]:
    if isinstance(model, str | os.PathLike):
        try:
            with Path(model).expanduser().open("rb") as file:
                start = file.read(64)
                # What is plainly something else may be a huge table.
                return os.fspath(model), start + (file.read() if _reader_of(start) else b"")
        except OSError as error:
            raise FormatError(f"Cannot open the model {model}: {error.strerror}.") from None
    name = f"the {type(model).__name__}"
    if not getattr(model, "__sklearn_is_fitted__", lambda: True)():
        raise ParameterError(f"Cannot import {name}, as it has not been fitted.")
    if hasattr(model, "get_booster"):
        # As its save_model marks it, since an estimator scores with its best round.
        model = model.get_booster().copy()
        model.set_attr(scikit_learn="{}")
    model = getattr(model, "booster_", model)
    if hasattr(model, "save_raw"):
        return name, bytes(model.save_raw("json"))
    if hasattr(model, "model_to_string"):
        return name, model.model_to_string().encode()
    raise ParameterError(
        f"import_model takes a path, or a model of XGBoost or LightGBM, not {name}."
    )


def _reader_of(content: bytes) -> Any:
    start = content[:64].removeprefix(codecs.BOM_UTF8).lstrip()
    if re.match(rb'\{\s*"', start):
        return read_xgboost
    return read_lightgbm if re.match(rb"tree\s+version=", start) else None


def _read(content: bytes) -> Foreign:
    if (reader := _reader_of(content)) is None:
        raise FormatError(
            "it is neither XGBoost's JSON nor LightGBM's text. Load it in its own library, and "
            "call save_model, for XGBoost with a name that ends in .json"
        )
    foreign: Foreign = reader(content)
    if not foreign.trees:
        raise FormatError("it has no trees")
    insist(0 < foreign.n_features <= _MOST_FEATURES, "feature count")
    if len(foreign.intercept) > MAX_CLASSES:
        raise inexpressible(f"over {MAX_CLASSES} classes")
    return foreign


def _assemble(
    foreign: Foreign, given: dict[str, Any], classes: Any, levels: Mapping[str, Any]
) -> Ensemble:
    asked = settle(given, TRAIN_GROUPS, "import_model")
    names = list(asked.features or foreign.names or positional_names(foreign.n_features))
    if len(names) != foreign.n_features:
        raise ParameterError(
            f"The model has {foreign.n_features} features, and feature_names has {len(names)}."
        )
    roles = asked.roles | {"target": asked.target or "(target)"}
    if len({*names, *filter(None, roles.values())}) < len(names) + sum(map(bool, roles.values())):
        raise ParameterError("The features and the roles must each have a column of their own.")
    if asked.exposure and not foreign.loss.has_log_link:
        raise ParameterError(f"exposure needs a log link, which {foreign.loss.name} has not.")
    if foreign.is_balanced and "scale_pos_weight" not in given:
        raise ParameterError(
            "The model has is_unbalance, whose weight LightGBM does not save. For new rounds to "
            "keep it, set scale_pos_weight to the negative rows over the positive. To score, any "
            "value will do."
        )
    missing, missing_codes = _missing(foreign, names, asked.missing or {})
    features, codes = _features(foreign, names, levels, missing_codes)
    target, outputs, positive = _target(foreign, roles["target"], classes)
    width = None if asked.features or foreign.names else foreign.n_features
    later = (roles[role] for role in ROLES[2:])
    schema = Schema(features, target, roles["weight"], missing, width, *later)

    rounds: list[list[Tree]] = [[] for _ in range(foreign.trees[-1].round + 1)]
    for tree in foreign.trees:
        rounds[tree.round].append(_tree(tree, outputs[tree.output], features, codes))
    params = _params(foreign, names, given, len(rounds))
    intercept = np.zeros(len(outputs))
    # XGBoost's base margin takes the place of its intercept, and LightGBM has none.
    if not (asked.offset or asked.exposure):
        intercept[outputs] = foreign.intercept
    objective = restate_objective(foreign.loss, target, positive, params)
    ensemble = Ensemble(
        *(schema, objective, Origin(intercept), Forest.join(rounds), NO_DROPOUTS),
        *(kept_params(params), {}, "n_estimators", None),
    )
    Schema.from_json(schema.to_json())
    check_ensemble(ensemble, params)
    return ensemble


def _missing(foreign: Foreign, names: list[str], given: Missing) -> tuple[Missing, Sequence[Any]]:
    """By column, and the codes that are missing in every categorical one."""
    missing = {
        name if name == "*" else resolve_name(name, names, "The model"): list(values)
        for name, values in given.items()
    }
    codes = missing.pop("*", []) if foreign.misses_codes and foreign.levels else []
    for index in range(len(names)) if codes else ():
        if index not in foreign.levels:
            missing.setdefault(names[index], []).extend(codes)
    for index in foreign.without_zero:
        missing.setdefault(names[index], []).append(0.0)
    return missing, codes


def _params(foreign: Foreign, names: list[str], given: dict[str, Any], n_rounds: int) -> Params:
    own: dict[str, Any] = dict(foreign.params, n_estimators=n_rounds)
    directions = own.get("monotone_constraints", {})
    own["monotone_constraints"] = {names[at]: each for at, each in directions.items()} or None
    groups = own.get("interaction_constraints", ())
    own["interaction_constraints"] = [[names[at] for at in group] for group in groups] or None
    own["objective"] = None if foreign.loss is Loss.custom else foreign.loss.name
    try:
        return settle(own | given, TRAIN_GROUPS, "import_model")
    except ParameterError as error:
        raise FormatError(f"its {str(error).rstrip('.')}") from None


def _target(foreign: Foreign, name: str, classes: Any) -> tuple[Target, list[int], int | None]:
    """With the place of each of the file's outputs, and the positive class."""
    if not foreign.loss.has_classes:
        if classes is not None:
            raise ParameterError(f"classes is for classification, and this is {foreign.loss.name}.")
        return Target(name, Kind.NUMBER.value, None), [0], None
    count = max(2, len(foreign.intercept))
    labels = np.atleast_1d(range(count) if classes is None else classes).tolist()
    if {type(each) for each in labels} - {str, bool, int, float}:
        raise ParameterError(f"classes must be text or numbers, not {classes!r}.")
    if len(labels) != count or len(set(labels)) != count:
        raise ParameterError(f"The model has {count} classes, so classes must name {count} too.")
    kind = {str: Kind.TEXT, bool: Kind.BOOLEAN}.get(type(labels[0]), Kind.NUMBER)
    if kind is Kind.NUMBER and all(each == int(each) for each in labels):
        labels = list(map(int, labels))
    target = Target(name, kind.value, tuple(sorted(labels)))
    places = list(map(sorted(labels).index, labels))
    if foreign.loss is Loss.multiclass:
        return target, places, None
    return target, [0], find_positive(tuple(sorted(labels)), labels[1])


def _features(
    foreign: Foreign, names: list[str], given: Mapping[str, Any], missing_codes: Sequence[Any]
) -> tuple[tuple[Feature, ...], dict[int, Codes]]:
    categorical = [names[at] for at in foreign.levels]
    for name in given.keys() - set(categorical):
        advice = did_you_mean(str(name), categorical)
        raise ParameterError(f"levels has {name!r}, which is no categorical feature.{advice}")
    features, codes = [Feature(name, Kind.NUMBER.value) for name in names], {}
    for at, own in foreign.levels.items():
        if (named := given.get(names[at])) is not None:
            if isinstance(named, str) or not isinstance(named, numbers.Integral | Iterable):
                raise ParameterError(f"The levels of {names[at]!r} must be a list or a count.")
            listed = named if isinstance(named, Iterable) else range(int(named))
            own = dict(enumerate(itertools.islice(listed, MAX_LEVELS + 1)))
        if isinstance(own, Unnamed):
            lacking = ", ".join(
                repr(names[other])
                for other, each in foreign.levels.items()
                if each == own and names[other] not in given
            )
            raise ParameterError(
                f"The model lacks the levels of {lacking}: {own.cause}. In levels, give each such "
                "column's categories in the order of their codes, or their count if the data "
                "holds the codes themselves."
            )
        if len(own) > MAX_LEVELS:
            raise inexpressible(f"over {MAX_LEVELS:,} levels in {names[at]!r}")
        ignored = dict.fromkeys(own.keys() & missing_codes)
        own = {code: level for code, level in own.items() if code not in ignored}
        try:
            values = pa.array(list(own.values()))
        except (pa.ArrowException, OverflowError):
            raise ParameterError(f"The levels of {names[at]!r} must be of one type.") from None
        # Spelled as they will be when the data is read.
        spelled = as_levels(convert(values, Kind.TEXT, typed_field(values.type), Sentinels()))
        features[at] = Feature(names[at], Kind.TEXT.value, tuple(spelled.values.to_pylist()))
        codes[at] = dict(zip(own, spelled.codes.tolist(), strict=True)) | ignored
    return tuple(features), codes


def _tree(
    tree: ForeignTree, output: int, features: Sequence[Feature], codes: dict[int, Codes]
) -> Tree:
    order, lefts = [0], []
    for node in order:
        is_split = tree.lefts[node] >= 0
        lefts.append(len(order) * is_split)
        order += [tree.lefts[node], tree.rights[node]] * is_split
        insist(len(order) <= len(tree.lefts), "child")
    nodes, statistics = np.zeros(len(order), NODE), np.zeros(len(order), STATISTICS)
    nodes["left"], is_leaf = lefts, np.array(lefts) == 0
    for field, own in (("feature", tree.features), ("missing_left", tree.missing_left)):
        nodes[field] = np.where(is_leaf, 0, own[order])
    nodes["threshold"] = np.where(is_leaf, 0, tree.thresholds[order])
    statistics["gain"], statistics["cover"] = tree.gains[order] * ~is_leaf, tree.covers[order]
    statistics["n_rows"] = np.broadcast_to(tree.n_rows, len(tree.lefts))[order]
    sets = [np.zeros(0, np.uint8)]
    for at, feature in zip(
        np.flatnonzero(~is_leaf).tolist(), nodes["feature"][~is_leaf].tolist(), strict=True
    ):
        if (order[at] in tree.left_codes) != (feature in codes):
            raise inexpressible(f"splits on {features[feature].name!r} by both size and level")
        if feature in codes:
            listed, missing_left = tree.left_codes[order[at]], bool(nodes["missing_left"][at])
            sets.append(_level_sets(listed, missing_left, features[feature], codes[feature]))
            nodes["threshold"][at], nodes["level_bytes"][at] = 0, len(sets[-1]) // 2
    pack_level_starts(nodes)
    values, covers = tree.values[order].tolist(), statistics["cover"].tolist()
    for at, left in reversed(list(enumerate(lefts))):
        if left:
            share = covers[left] / ((covers[left] + covers[left + 1]) or 1)
            values[at] = share * values[left] + (1 - share) * values[left + 1]
    return Tree(nodes, np.concatenate(sets), np.array(values)[:, None], statistics, output)


def _level_sets(
    left_codes: Sequence[int], missing_left: bool, feature: Feature, codes: Codes
) -> NDArray[np.uint8]:
    n_levels = len(feature.levels or ())
    for code in set(left_codes) - codes.keys():
        raise ParameterError(
            f"The model splits {feature.name!r} on the code {code}, for which there is no level."
        )
    listed = [codes[code] for code in set(left_codes) if codes[code] is not None]
    # The last place is for missing.
    goes_left = np.zeros(n_levels + 1, bool)
    goes_left[listed], goes_left[-1] = True, missing_left
    if len(codes) > n_levels:
        ours = [each for each in codes.values() if each is not None]
        if not goes_left[listed].sum() == goes_left[ours].sum() == len(listed):
            raise inexpressible(
                f"a split on {feature.name!r} between levels that are read alike, as are empty "
                "text and a missing value, true and True, or text with spaces around it and without"
            )
    return np.packbits([goes_left[:-1], ~goes_left[:-1]], axis=1, bitorder="little").ravel()

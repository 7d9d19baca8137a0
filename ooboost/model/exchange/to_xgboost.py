"""Writes XGBoost's JSON."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ooboost.blocks import Floats
from ooboost.errors import ParameterError
from ooboost.model.ensemble import Ensemble
from ooboost.model.exchange import plain
from ooboost.model.tree import Tree
from ooboost.objectives import Loss
from ooboost.progress import logger
from ooboost.schema import Feature, Schema

# The first release that keeps the names of categories.
_VERSION = [3, 1, 0]
_NO_PARENT = 2**31 - 1
_INT64 = 15
_LARGEST_OWN_CODE = 1 << 16
# What gives a margin of 0.
_NEUTRAL_SCORES = {plain.IDENTITY: "0", plain.LOG: "1", plain.LOGIT: "0.5", plain.SOFTMAX: "0"}
_TREES = "the trees go here"


class Arrangement(NamedTuple):
    """How XGBoost is to be given the features."""

    columns: list[int]
    width: int
    # By feature: its categories in the order of XGBoost's codes, and that code for each of ours.
    categories: list[Sequence[Any] | None]
    codes: list[NDArray[np.intp]]


def arrange(schema: Schema) -> Arrangement:
    features = schema.features
    columns, width = plain.matrix_columns(schema) or (list(range(len(features))), len(features))
    categories = [_categories(feature) for feature in features]
    return Arrangement(columns, width, categories, list(map(_codes, features, categories)))


def write_xgboost(ensemble: Ensemble, file: IO[bytes], encoded: bool) -> None:
    schema, model = ensemble.schema, plain.make_plain(ensemble)
    if not encoded:
        _refuse_what_needs_encoding(ensemble)
    columns, width, categories, codes = arrange(schema)
    by_column = dict(zip(columns, categories, strict=True))
    in_order = [by_column.get(column) for column in range(width)]
    has_names = not (encoded or plain.matrix_columns(schema))

    table, n_parts = model.forest.trees, model.forest.values.shape[1]
    n_outputs, n_trees = len(model.intercept), len(table) * n_parts
    is_softmax = model.link == plain.SOFTMAX
    firsts = np.searchsorted(table["round"], np.arange(model.forest.n_rounds + 1))
    booster = {
        "gbtree_model_param": {"num_parallel_tree": "1", "num_trees": str(n_trees)},
        "iteration_indptr": (firsts * n_parts).tolist(),
        "tree_info": (table["output"][:, None] + np.arange(n_parts)).ravel().tolist(),
        "cats": _describe_categories([] if encoded else in_order),
    }
    learner = {
        "attributes": {"producer": "ooboost"},
        "feature_names": _names(schema.features) if has_names else [],
        "feature_types": ["float" if each is None else "c" for each in in_order],
        "learner_model_param": {
            "base_score": _NEUTRAL_SCORES[model.link],
            "boost_from_average": "0",
            "num_class": str(n_outputs * is_softmax),
            "num_feature": str(width),
            "num_target": str(1 if is_softmax else n_outputs),
        },
        "objective": _objective(ensemble, model.link),
        "gradient_booster": {"name": "gbtree", "model": booster | {"trees": _TREES}},
    }
    # As lists of numbers, all the trees at once would take many times the model's memory.
    text = _dump({"version": _VERSION, "learner": learner})
    before, _, after = text.rpartition(_dump(_TREES))
    file.write(before + b"[")
    for index, tree in enumerate(_trees(model, np.array(columns), codes, width)):
        file.write(b"," * bool(index) + _dump(tree | {"id": index}))
    file.write(b"]" + after)


def _dump(value: Any) -> bytes:
    # XGBoost does not decode escapes such as \u00e9.
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode()


def _refuse_what_needs_encoding(ensemble: Ensemble) -> None:
    nodes, schema = ensemble.forest.nodes, ensemble.schema
    numbers = plain.missing_numbers(schema)
    advice = "Export with encoded=True and give XGBoost what Model.encode makes, or export to ONNX."
    used = set(nodes["feature"][nodes["left"] != 0].tolist())
    for index, feature in enumerate(schema.features):
        if numbers[index] and index in used:
            raise ParameterError(
                f"XGBoost's format cannot express `missing`, and this model reads "
                f"{numbers[index][0]:g} in {feature.name!r} as missing. {advice}"
            )
        for level in (each for each in feature.levels or () if not each.isascii()):
            raise ParameterError(
                f"XGBoost misreads categories that are not ASCII, such as {level!r} in "
                f"{feature.name!r}. {advice}"
            )


def _names(features: Sequence[Feature]) -> list[str]:
    names = [feature.name for feature in features]
    for name in names:
        if re.search(r"[\[\]<]", name) or not name.isprintable():
            logger.warning(
                "XGBoost does not allow the name %r, so the file has no names. Pass the columns in "
                "the order of feature_names.",
                name,
            )
            return []
    return names


def _categories(feature: Feature) -> Sequence[Any] | None:
    """In the order of XGBoost's codes. Small whole numbers are their own, as it has them."""
    levels = feature.levels
    if not levels or not all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", each) for each in levels):
        return levels or None
    numbers = list(map(int, levels))
    is_small = min(numbers) >= 0 and max(numbers) < _LARGEST_OWN_CODE
    return range(max(numbers) + 1) if is_small else numbers


def _codes(feature: Feature, categories: Sequence[Any] | None) -> NDArray[np.intp]:
    """XGBoost's, for each of ours."""
    levels = feature.levels or ()
    return np.array(levels, np.intp) if isinstance(categories, range) else np.arange(len(levels))


def _describe_categories(columns: list[Sequence[Any] | None]) -> dict[str, Any]:
    if not any(columns):
        return {"enc": [], "feature_segments": [], "sorted_idx": []}
    described, order = [], []
    for categories in columns:
        keys: list[Any] = list(categories or ())
        if keys and isinstance(keys[0], int):
            described.append({"type": _INT64, "values": keys})
        else:
            encoded = [each.encode() for each in keys]
            offsets = np.cumsum([0, *map(len, encoded)]).tolist() if keys else []
            letters = np.frombuffer(b"".join(encoded), np.int8).tolist()
            described.append({"offsets": offsets, "values": letters})
        order += sorted(range(len(keys)), key=keys.__getitem__)
    segments = np.cumsum([0, *(len(each or ()) for each in columns)]).tolist()
    return {"enc": described, "feature_segments": segments, "sorted_idx": order}


def _objective(ensemble: Ensemble, link: str) -> dict[str, Any]:
    objective, setting = ensemble.objective, str(ensemble.objective.setting)
    weighing = {"reg_loss_param": {"scale_pos_weight": str(ensemble.params["scale_pos_weight"])}}
    if link == plain.LOGIT:
        return {"name": "binary:logistic", **weighing}
    if link == plain.SOFTMAX:
        classes = {"num_class": str(objective.n_outputs)}
        return {"name": "multi:softprob", "softmax_multiclass_param": classes}
    unweighted = {"reg_loss_param": {"scale_pos_weight": "1"}}
    known: dict[Loss, tuple[str, dict[str, Any]]] = {
        Loss.absolute_error: ("reg:absoluteerror", {}),
        Loss.huber: ("reg:pseudohubererror", {"pseudo_huber_param": {"huber_slope": setting}}),
        Loss.quantile: ("reg:quantileerror", {"quantile_loss_param": {"quantile_alpha": setting}}),
        Loss.poisson: ("count:poisson", {"poisson_regression_param": {"max_delta_step": "0.7"}}),
        Loss.gamma: ("reg:gamma", unweighted),
        Loss.tweedie: (
            "reg:tweedie",
            {"tweedie_regression_param": {"tweedie_variance_power": setting}},
        ),
        Loss.lambdarank: ("rank:ndcg", {"lambdarank_param": {}}),
    }
    name, settings = known.get(objective.loss, ("reg:squarederror", unweighted))
    return {"name": name, **settings}


def float32_thresholds(thresholds: Floats) -> NDArray[np.float32]:
    """Rounded up, so that the same float32 values are below them."""
    with np.errstate(over="ignore"):
        nearest = thresholds.astype(np.float32)
        return np.where(nearest < thresholds, np.nextafter(nearest, np.float32(np.inf)), nearest)


def _trees(
    model: plain.Plain, columns: NDArray[np.intp], codes: list[NDArray[np.intp]], width: int
) -> Iterator[dict[str, Any]]:
    """The first of each output takes the intercept, which a base margin would otherwise replace."""
    unspent = model.intercept.copy()
    for index in range(len(model.forest)):
        tree = model.forest[index]
        order, shape = _shape(tree, columns, codes, width)
        thresholds = float32_thresholds(tree.nodes["threshold"][order])
        # Strict JSON has no infinities, and XGBoost takes none as input.
        thresholds = np.maximum(thresholds, np.finfo(np.float32).min)
        for output, values in enumerate(tree.values[order].T, tree.output):
            leaves = (values + unspent[output]).astype(np.float32)
            unspent[output] = 0
            conditions = np.where(tree.is_leaf[order], leaves, thresholds)
            yield shape | {"base_weights": _floats(leaves), "split_conditions": _floats(conditions)}


def _shape(
    tree: Tree, columns: NDArray[np.intp], codes: list[NDArray[np.intp]], width: int
) -> tuple[NDArray[np.intp], dict[str, Any]]:
    """The nodes in XGBoost's order, and all of the tree but its values and thresholds."""
    # A category that a split does not list goes left there, so missing must too.
    turned = tree.nodes["left"][(tree.nodes["level_bytes"] > 0) & (tree.nodes["missing_left"] == 0)]
    order = np.arange(len(tree.nodes))
    order[turned], order[turned + 1] = turned + 1, turned
    nodes, statistics = tree.nodes[order], tree.statistics[order]
    lefts, has_sets = nodes["left"], nodes["level_bytes"] > 0
    splits, parents = np.flatnonzero(lefts), np.full(len(nodes), _NO_PARENT)
    parents[lefts[splits]] = parents[lefts[splits] + 1] = splits
    sets = [
        sorted(codes[node["feature"]][plain.present_side(node, tree.level_sets)].tolist())
        for node in nodes[has_sets]
    ]
    sizes = np.array(list(map(len, sets)), int)
    return order, {
        "left_children": np.where(lefts, lefts, -1).tolist(),
        "right_children": np.where(lefts, lefts + 1, -1).tolist(),
        "parents": parents.tolist(),
        "split_indices": (columns[nodes["feature"]] * (lefts != 0)).tolist(),
        "split_type": has_sets.astype(int).tolist(),
        "default_left": (nodes["missing_left"] | has_sets).tolist(),
        "categories": [code for each in sets for code in each],
        "categories_nodes": np.flatnonzero(has_sets).tolist(),
        "categories_segments": (sizes.cumsum() - sizes).tolist(),
        "categories_sizes": sizes.tolist(),
        "loss_changes": _floats(np.minimum(statistics["gain"], np.finfo(np.float32).max)),
        "sum_hessian": _floats(statistics["cover"]),
        "tree_param": {
            "num_deleted": "0",
            "num_feature": str(width),
            "num_nodes": str(len(nodes)),
            "size_leaf_vector": "1",
        },
    }


def _floats(values: NDArray[Any]) -> list[float]:
    """With the fewest digits that give each float32."""
    return list(map(float, values.astype(np.float32).astype(str).tolist()))

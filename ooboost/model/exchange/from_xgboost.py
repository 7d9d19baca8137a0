"""Reads XGBoost's JSON."""

from __future__ import annotations

import itertools
import json
from typing import Any

import numpy as np

from ooboost.blocks import Floats
from ooboost.model.exchange.foreign import Foreign, ForeignTree, Unnamed, inexpressible
from ooboost.objectives import Loss
from ooboost.progress import logger

_LOSSES = {
    Loss.squared_error: "reg:squarederror reg:linear",
    Loss.absolute_error: "reg:absoluteerror",
    Loss.huber: "reg:pseudohubererror",
    Loss.quantile: "reg:quantileerror",
    Loss.poisson: "count:poisson",
    Loss.gamma: "reg:gamma",
    Loss.tweedie: "reg:tweedie",
    Loss.binary: "binary:logistic binary:logitraw reg:logistic",
    Loss.multiclass: "multi:softprob multi:softmax",
    Loss.lambdarank: "rank:ndcg rank:map rank:pairwise",
    # It predicts its margin, so it can be scored.
    Loss.custom: "reg:squaredlogerror",
}
_SETTINGS = ("scale_pos_weight", "huber_slope", "quantile_alpha", "tweedie_variance_power")


def read_xgboost(content: bytes) -> Foreign:
    learner = json.loads(content)["learner"]
    booster, sizes = learner["gradient_booster"], learner["learner_model_param"]
    objective = learner["objective"]
    loss = next((ours for ours, own in _LOSSES.items() if objective["name"] in own.split()), None)
    if booster["name"] not in ("gbtree", "dart"):
        raise inexpressible(f"the booster {booster['name']!r}")
    if loss is None:
        raise inexpressible(f"the objective {objective['name']!r}")
    n_outputs = max(1, int(sizes["num_class"]))
    if int(sizes.get("num_target", 1)) > 1 or (n_outputs > 1) != (loss is Loss.multiclass):
        raise inexpressible("several targets")
    model = booster.get("gbtree", booster)["model"]
    # XGBoost 3.2 saves DART's weights beside the model, and 3.4 inside it.
    trees = _read_trees(model, n_outputs, booster.get("weight_drop") or model.get("weight_drop"))
    best = learner.get("attributes", {}).get("best_iteration")
    if best is not None and trees and int(best) < trees[-1].round:
        if "scikit_learn" in learner["attributes"]:
            trees = [tree for tree in trees if tree.round <= int(best)]
        else:
            logger.warning(
                "All %d rounds are imported, as Booster.predict uses them all. Early stopping "
                "found the first %d best, which truncate keeps.",
                *(trees[-1].round + 1, int(best) + 1),
            )
    settings = {
        name: _numbers(value).item()
        for group in objective.values()
        if isinstance(group, dict)
        for name, value in group.items()
        if name in _SETTINGS and (name != "scale_pos_weight" or loss is Loss.binary)
    }
    intercept = _numbers(sizes["base_score"]).astype(np.float32).astype(float)
    if loss.has_log_link:
        intercept = np.log(intercept)
    elif loss is Loss.binary and objective["name"] != "binary:logitraw":
        intercept = np.log(intercept / (1 - intercept))
    return Foreign(
        loss,
        np.broadcast_to(intercept, n_outputs).copy(),
        int(sizes["num_feature"]),
        learner.get("feature_names") or None,
        _read_levels(model, learner.get("feature_types", []), trees),
        trees,
        settings,
        misses_codes=True,
    )


def _numbers(text: str) -> Floats:
    return np.array(text.strip("[]()").split(","), float)


def _read_trees(model: dict[str, Any], n_outputs: int, weights: Any) -> list[ForeignTree]:
    n_trees = len(model["trees"])
    a_round = n_outputs * int(model["gbtree_model_param"].get("num_parallel_tree", 1))
    firsts = model.get("iteration_indptr") or range(0, n_trees, a_round)
    rounds = (np.searchsorted(firsts, np.arange(n_trees), "right") - 1).tolist()
    parts = (model["trees"], rounds, model["tree_info"], weights or [1.0] * n_trees)
    return list(itertools.starmap(_read_tree, zip(*parts, strict=True)))


def _read_tree(tree: dict[str, Any], round_index: int, output: int, weight: float) -> ForeignTree:
    if int(tree["tree_param"]["size_leaf_vector"]) > 1:
        raise inexpressible("vector leaves (multi_strategy)")
    lefts, rights = tree["left_children"], tree["right_children"]
    missing_left, left_codes = np.array(tree["default_left"], bool), {}
    sets = (tree.get(f"categories_{name}", ()) for name in ("nodes", "segments", "sizes"))
    for node, start, size in zip(*sets, strict=True):
        # The categories that it lists go right.
        lefts[node], rights[node], missing_left[node] = (
            rights[node],
            lefts[node],
            ~missing_left[node],
        )
        left_codes[node] = tree["categories"][start : start + size]
    conditions = np.array(tree["split_conditions"], np.float32)
    return ForeignTree(
        *(round_index, output, lefts, rights),
        np.array(tree["split_indices"]),
        _before_rounding(conditions),
        missing_left,
        left_codes,
        conditions.astype(float) * weight,
        np.array(tree["loss_changes"], float),
        np.array(tree["sum_hessian"], float),
    )


def _before_rounding(thresholds: Any) -> Floats:
    """XGBoost rounds its input to float32. This is the least float64 that rounds up to each."""
    with np.errstate(over="ignore", invalid="ignore"):
        halfway = (np.nextafter(thresholds, np.float32(-np.inf)).astype(float) + thresholds) / 2
        is_below = halfway.astype(np.float32) < thresholds
        return np.where(is_below, np.nextafter(halfway, np.inf), halfway)


def _read_levels(
    model: dict[str, Any], types: list[str], trees: list[ForeignTree]
) -> dict[int, Any]:
    saved = model.get("cats", {}).get("enc")
    if saved:
        return {at: _decode(each) for at, each in enumerate(saved) if each["values"]}
    features = {at for at, kind in enumerate(types) if kind == "c"}
    features |= {int(tree.features[node]) for tree in trees for node in tree.left_codes}
    cause = "XGBoost saves them only from version 3.1 on, and only for a data frame"
    return dict.fromkeys(sorted(features), Unnamed(cause))


def _decode(column: dict[str, Any]) -> dict[int, Any] | Unnamed:
    if "offsets" not in column:
        return dict(enumerate(column["values"]))
    letters = np.array(column["values"]).astype(np.uint8).tobytes()
    if not letters.isascii():
        # It counts characters where it should count bytes, and drops the bytes that are left over.
        return Unnamed("XGBoost garbles names that are not ASCII as it saves them")
    bounds = itertools.pairwise(column["offsets"])
    return dict(enumerate(letters[start:stop].decode() for start, stop in bounds))

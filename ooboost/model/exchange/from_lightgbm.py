"""Reads LightGBM's text."""

from __future__ import annotations

import json
import re
from typing import Any

import numpy as np

from ooboost.model.exchange.foreign import Foreign, ForeignTree, Unnamed, inexpressible
from ooboost.objectives import Loss

_LOSSES = {
    Loss.squared_error: "regression",
    Loss.absolute_error: "regression_l1",
    Loss.huber: "huber",
    Loss.quantile: "quantile",
    Loss.poisson: "poisson",
    Loss.gamma: "gamma",
    Loss.tweedie: "tweedie",
    Loss.binary: "binary cross_entropy",
    Loss.multiclass: "multiclass",
    Loss.lambdarank: "lambdarank rank_xendcg",
    # These predict their margin, so they can be scored.
    Loss.custom: "custom fair mape",
}
_PARAMETERS = {
    "learning_rate": "learning_rate",
    "max_leaves": "num_leaves",
    "min_child_samples": "min_data_in_leaf",
    "min_child_weight": "min_sum_hessian_in_leaf",
    "reg_alpha": "lambda_l1",
    "reg_lambda": "lambda_l2",
    "gamma": "min_gain_to_split",
    "colsample_bytree": "feature_fraction",
    "colsample_bynode": "feature_fraction_bynode",
}
_SETTINGS = {
    Loss.binary: {"scale_pos_weight": "scale_pos_weight"},
    Loss.huber: {"huber_slope": "alpha"},
    Loss.quantile: {"quantile_alpha": "alpha"},
    Loss.tweedie: {"tweedie_variance_power": "tweedie_variance_power"},
}
# A split's decision type has two flags, and then what is missing.
_IS_CATEGORICAL, _DEFAULTS_LEFT = 1, 2
_NOTHING, _ZERO = 0, 1


def read_lightgbm(content: bytes) -> Foreign:
    lines = (line.rstrip().decode() for line in content.splitlines())
    text, has_end, rest = "\n".join(lines).partition("\nend of trees")
    if not has_end:
        raise ValueError("it ends before its trees do")
    header, *blocks = map(_fields, re.split(r"\nTree=\d+\n", text))
    objective, *settings = header.get("objective", "custom").split()
    loss = next((ours for ours, own in _LOSSES.items() if objective in own.split()), None)
    if loss is None or "sqrt" in settings:
        raise inexpressible("reg_sqrt" if loss is not None else f"the objective {objective!r}")
    n_outputs = int(header["num_tree_per_iteration"])
    if (n_outputs > 1) != (loss is Loss.multiclass):
        raise inexpressible("its own objective for several classes")
    scale = float(dict(each.split(":") for each in settings).get("sigmoid", 1))
    # A random forest is one round, since only all its trees together make sense.
    a_round = len(blocks) if "average_output" in header else n_outputs
    trees = [
        _read_tree(block, index // a_round, index % n_outputs, scale * n_outputs / a_round)
        for index, block in enumerate(blocks)
    ]
    names: Any = header["feature_names"].split(" ")
    n_features = int(header["max_feature_idx"]) + 1
    saved = dict(re.findall(r"^\[(\w+): (.*)\]$", rest, re.MULTILINE))
    frame = re.search(r"^pandas_categorical:(.*)$", rest, re.MULTILINE)
    return Foreign(
        loss,
        np.zeros(n_outputs),
        n_features,
        None if names == [f"Column_{at}" for at in range(n_features)] else names,
        _read_levels(header["feature_infos"].split(), saved, frame and json.loads(frame[1])),
        trees,
        _read_params(loss, header, saved),
        _features_without_zero(blocks),
        is_balanced=loss is Loss.binary and saved.get("is_unbalance") == "1",
    )


def _fields(block: str) -> dict[str, str]:
    return dict(line.partition("=")[::2] for line in block.split("\n"))


def _numbers(block: dict[str, str], name: str, dtype: type = float) -> Any:
    return np.array(block.get(name, "").split(), dtype)


def _read_tree(block: dict[str, str], round_index: int, output: int, scale: float) -> ForeignTree:
    """Its splits come first, and then its leaves."""
    if block.get("is_linear", "0") != "0":
        raise inexpressible("linear trees")
    leaves = _numbers(block, "leaf_value") * scale
    n_splits = len(leaves) - 1

    def padded(values: Any) -> Any:
        return np.pad(values, (0, len(leaves)))

    kinds, thresholds = _numbers(block, "decision_type", int), _numbers(block, "threshold")
    lefts, rights = (
        np.where(each < 0, n_splits + ~each, each)
        for each in (_numbers(block, f"{side}_child", int) for side in ("left", "right"))
    )
    is_categorical = kinds & _IS_CATEGORICAL != 0
    # Where training had no missing value, NaN is read as 0.
    missing_left = np.where(kinds >> 2 == _NOTHING, thresholds >= 0, kinds & _DEFAULTS_LEFT != 0)
    missing_left &= ~is_categorical
    bounds, words = (
        _numbers(block, "cat_boundaries", int),
        _numbers(block, "cat_threshold", np.uint32),
    )
    left_codes = {}
    for node in np.flatnonzero(is_categorical).tolist():
        own = words[bounds[int(thresholds[node])] : bounds[int(thresholds[node]) + 1]]
        bits = np.unpackbits(own.view(np.uint8), bitorder="little")
        left_codes[node] = np.flatnonzero(bits).tolist()
    # No threshold has infinity below it, but one has nothing below it.
    is_turned = thresholds == np.inf
    lefts, rights = np.where(is_turned, [rights, lefts], [lefts, rights])
    counts = np.r_[_numbers(block, "internal_count"), _numbers(block, "leaf_count")]
    counts = counts if n_splits else np.array([max(1, counts.sum())])
    return ForeignTree(
        *(round_index, output),
        lefts.tolist() + [-1] * len(leaves),
        rights.tolist() + [-1] * len(leaves),
        padded(_numbers(block, "split_feature", int)),
        padded(np.where(is_turned, -np.inf, np.nextafter(thresholds, np.inf))),
        padded(missing_left ^ is_turned),
        left_codes,
        np.r_[np.zeros(n_splits), leaves],
        padded(_numbers(block, "split_gain")),
        # LightGBM's contributions weigh nodes by their rows.
        *(counts, counts),
    )


def _features_without_zero(blocks: list[dict[str, str]]) -> list[int]:
    kinds, features = (
        np.concatenate([_numbers(block, name, int) for block in blocks] or [np.zeros(0, int)])
        for name in ("decision_type", "split_feature")
    )
    is_numeric, is_zero = kinds & _IS_CATEGORICAL == 0, kinds >> 2 == _ZERO
    found = np.unique(features[is_numeric & is_zero])
    if np.isin(features[is_numeric & (kinds >> 2 > _ZERO)], found).any():
        raise inexpressible("zero_as_missing in only some of its trees")
    return list(found.tolist())


def _read_levels(infos: list[str], saved: dict[str, str], frame: Any) -> dict[int, Any]:
    """`frame` has the categories of each such column of a data frame, but not which those are."""
    seen = {
        at: [code for code in map(int, info.split(":")) if code >= 0]
        for at, info in enumerate(infos)
        if info != "none" and not info.startswith("[")
    }
    named = saved.get("categorical_feature", "")
    features = sorted({*seen, *map(int, re.findall(r"\d+", named) * ("name:" not in named))})
    if not frame:
        return {at: {code: code for code in seen.get(at, ())} for at in features}
    pairs = list(zip(features, frame, strict=False))
    fits = all(max(seen.get(at) or [-1]) < len(own) for at, own in pairs)
    # Numbers could pass for those of another column, whose codes are split as numbers.
    is_doubtful = any(
        f"[0:{len(own) - 1}]" in infos
        and own != list(range(len(own)))
        and not isinstance(own[0], str)
        for own in frame
        if own
    )
    if len(frame) == len(features) and fits and not is_doubtful:
        return {at: dict(enumerate(own)) for at, own in pairs}
    if len(frame) > len(features):
        raise inexpressible(
            "a column of categories whose codes it splits as numbers, as it does if they are "
            "ordered or not in categorical_feature"
        )
    cause = (
        "LightGBM does not say which columns its lists of categories are for, and one that it "
        "splits as numbers must be given as its codes"
    )
    return dict.fromkeys(features, Unnamed(cause))


def _read_params(loss: Loss, header: dict[str, str], saved: dict[str, str]) -> dict[str, Any]:
    names = _PARAMETERS | _SETTINGS.get(loss, {})
    params: dict[str, Any] = {ours: saved[own] for ours, own in names.items() if own in saved}
    params |= {"grow_policy": "leafwise", "max_depth": max(0, int(saved.get("max_depth", 0)))}
    if int(saved.get("bagging_freq", 0)):
        params["subsample"] = saved["bagging_fraction"]
    if float(saved.get("max_delta_step", 0)) > 0:
        params["max_delta_step"] = saved["max_delta_step"]
    directions = enumerate(map(int, header.get("monotone_constraints", "").split()))
    params["monotone_constraints"] = {at: each for at, each in directions if each}
    params["interaction_constraints"] = json.loads(f"[{saved.get('interaction_constraints', '')}]")
    return params

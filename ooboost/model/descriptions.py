"""Trees as text, and as a table."""

from __future__ import annotations

import itertools
import numbers
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ooboost.display import clipped, printable, spell_value
from ooboost.errors import ParameterError
from ooboost.model.ensemble import Ensemble
from ooboost.schema import Feature

_LEVELS_SHOWN = 8


class Line(NamedTuple):
    """A node. The root has no condition."""

    depth: int
    condition: str
    n_rows: int
    cover: float
    # What it adds to the margin, as a leaf.
    values: list[float]
    is_leaf: bool


def walk_tree(ensemble: Ensemble, index: int, n_levels: int = _LEVELS_SHOWN) -> Iterator[Line]:
    """Each node, and then those below it."""
    n_trees = len(ensemble.forest)
    if not isinstance(index, numbers.Integral) or not 0 <= index < n_trees:
        raise ParameterError(f"tree must be from 0 to {n_trees - 1}, not {index!r}.")
    tree, waiting = ensemble.forest.part(index, index + 1), [(0, 0, "")]
    values = tree.contributions
    while waiting:
        at, depth, condition = waiting.pop()
        node, (_, cover, n_rows) = tree.nodes[at], tree.statistics[at].tolist()
        yield Line(depth, condition, n_rows, cover, values[at].tolist(), not node["left"])
        if node["left"]:
            feature = ensemble.schema.features[node["feature"]]
            sides = _conditions(node, feature, tree.level_sets, n_levels)
            waiting += [(node["left"] + side, depth + 1, sides[side]) for side in (1, 0)]


def tree_title(ensemble: Ensemble, index: int) -> str:
    tree, classes = ensemble.forest.trees[index], ensemble.objective.classes
    is_for_one = ensemble.forest.values.shape[1] < ensemble.objective.n_outputs
    own = f", class {printable(str(classes[tree['output']]))}" if is_for_one else ""
    return f"Tree {index} (round {tree['round'] + 1}{own})"


def spell_rows(line: Line) -> str:
    """XGBoost's models do not count them."""
    return f"{line.n_rows:,} rows" if line.n_rows else f"cover {line.cover:.6g}"


def spell_leaf(line: Line) -> str:
    return ", ".join(f"{value:+.4g}" for value in line.values)


def tree_text(ensemble: Ensemble, index: int) -> str:
    return "\n".join(
        f"{'  ' * line.depth}{line.condition or tree_title(ensemble, index)}: {spell_rows(line)}"
        + f" -> {spell_leaf(line)}" * line.is_leaf
        for line in walk_tree(ensemble, index)
    )


def _levels(node: Any, feature: Feature, level_sets: NDArray[np.uint8], side: int) -> list[str]:
    start = node["levels_start"] + side * node["level_bytes"]
    bits = np.unpackbits(level_sets[start : start + node["level_bytes"]], bitorder="little")
    return list(itertools.compress(feature.levels or (), bits.tolist()))


def _conditions(
    node: Any, feature: Feature, level_sets: NDArray[np.uint8], n_shown: int
) -> list[str]:
    """For the left child, and for the right."""
    name, present = clipped(feature.name), int(node["missing_left"])
    if feature.levels is not None:
        levels = _levels(node, feature, level_sets, present)
        shown = [clipped(each) for each in levels[:n_shown]]
        more = f" and {len(levels) - n_shown:,} more" * (len(levels) > n_shown)
        sides = [f"{name} {word} {{{', '.join(shown)}{more}}}" for word in ("in", "not in")]
        return sides[::-1] if present else sides
    if node["threshold"] == -np.inf:
        return [f"{name} is missing", f"{name} is not missing"]
    threshold = spell_value(float(node["threshold"]), feature.kind)
    sides = [f"{name} < {threshold}", f"{name} >= {threshold}"]
    if feature.kind == "boolean":
        sides = [f"{name} is false", f"{name} is true"]
    sides[1 - present] += " or missing"
    return sides


def tree_table(ensemble: Ensemble) -> pa.Table:
    forest, features = ensemble.forest, ensemble.schema.features
    nodes, values = forest.nodes, forest.contributions
    trees = np.repeat(np.arange(len(forest)), forest.sizes)
    is_leaf, is_numeric = nodes["left"] == 0, nodes["level_bytes"] == 0

    def of_splits(column: NDArray[Any]) -> pa.Array:
        return pa.array(column, mask=is_leaf)

    def levels(side: int) -> pa.Array:
        found = [
            _levels(node, features[node["feature"]], forest.level_sets, side)
            for node in nodes[~is_numeric]
        ]
        positions = pa.array(np.cumsum(~is_numeric) - 1, mask=is_numeric)
        return pa.array(found, pa.list_(pa.string())).take(positions)

    columns = {"tree": trees, "round": forest.trees["round"][trees] + 1}
    if values.shape[1] < ensemble.objective.n_outputs:
        columns["class"] = pa.array(ensemble.objective.classes).take(forest.trees["output"][trees])
    return pa.table(
        columns
        | {
            "node": np.arange(len(nodes)) - forest.trees["start"][trees],
            "depth": forest.depths,
            "feature": pa.array([each.name for each in features]).take(of_splits(nodes["feature"])),
            "threshold": pa.array(nodes["threshold"], mask=is_leaf | ~is_numeric),
            "left_levels": levels(0),
            "right_levels": levels(1),
            "missing_left": of_splits(nodes["missing_left"] != 0),
            "left": of_splits(nodes["left"]),
            "right": of_splits(nodes["left"] + 1),
            "gain": of_splits(forest.statistics["gain"]),
            "cover": forest.statistics["cover"],
            "n_rows": forest.statistics["n_rows"],
            "value": values[:, 0]
            if values.shape[1] == 1
            else pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1]),
        }
    )

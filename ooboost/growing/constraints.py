"""Monotone and interaction constraints, from column names to what the kernels take."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ooboost.errors import ParameterError
from ooboost.model.tree import Tree
from ooboost.params import Params
from ooboost.readers.names import expand_pattern, resolve_name
from ooboost.schema import Feature


class Constraints:
    def __init__(self, features: Sequence[Feature], params: Params) -> None:
        monotone, groups = params.monotone_constraints or {}, params.interaction_constraints or []
        self.directions = np.zeros(len(features), np.int8)
        # [group, feature]
        self.groups = np.zeros((len(groups), len(features)), np.uint8)
        positions = {
            f.name: index for index, f in enumerate(features if monotone or groups else ())
        }

        def find(pattern: str, parameter: str) -> list[int]:
            names = expand_pattern(pattern, positions)
            names = names or [resolve_name(pattern, positions, f"The model, for {parameter},")]
            return [positions[name] for name in names]

        for pattern, direction in monotone.items():
            for index in find(pattern, "monotone_constraints"):
                self.directions[index] = direction
                if direction and features[index].kind == "text":
                    raise ParameterError(
                        f"Column {features[index].name!r} is categorical, so it cannot be monotone."
                    )
        for flags, patterns in zip(self.groups, groups, strict=True):
            for pattern in patterns:
                flags[find(pattern, "interaction_constraints")] = True

    def restated(self, names: Sequence[str], kept: NDArray[np.intp]) -> dict[str, Any]:
        """As parameters, for only the kept features, which have those names."""
        directions = zip(names, self.directions[kept].tolist(), strict=True)
        groups = [list(itertools.compress(names, flags[kept])) for flags in self.groups]
        monotone = {name: direction for name, direction in directions if direction}
        return {"monotone_constraints": monotone or None, "interaction_constraints": groups or None}

    def with_leaves(self, tree: Tree, leaves: NDArray[np.float64]) -> Tree:
        """The tree with those values in its leaves, moved where they would not be monotone.

        An inner node gets its leaves' mean, weighted by cover.
        """
        lefts, covers = tree.nodes["left"].tolist(), tree.statistics["cover"].tolist()
        inner = np.flatnonzero(tree.nodes["left"]).tolist()
        values = np.zeros(len(lefts))
        values[tree.nodes["left"] == 0] = leaves
        means = values.tolist()
        for node in reversed(inner):
            left, share = lefts[node], covers[lefts[node]] / covers[node]
            means[node] = share * means[left] + (1 - share) * means[left + 1]
        directions = self.directions[tree.nodes["feature"]] * (tree.nodes["threshold"] > -np.inf)
        bounds = {0: (-np.inf, np.inf)}
        for node in inner if directions[inner].any() else ():
            (lower, upper), left = bounds[node], lefts[node]
            bounds[left] = bounds[left + 1] = (lower, upper)
            if directions[node]:
                middle = sum(min(max(means[left + side], lower), upper) for side in (0, 1)) / 2
                low, high = (left, left + 1) if directions[node] > 0 else (left + 1, left)
                bounds[low], bounds[high] = (lower, middle), (middle, upper)
        for node, (lower, upper) in bounds.items():
            means[node] = min(max(means[node], lower), upper)
        return dataclasses.replace(tree, values=np.array(means)[:, None])

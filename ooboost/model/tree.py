"""Trees as arrays of nodes: one tree, and many end to end."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ooboost.objectives import Floats

# Mirrors Node in ext/routing.pxd.
NODE = np.dtype(
    [
        ("threshold", "<f8"),
        ("feature", "<i4"),
        ("left", "<i4"),
        ("levels_start", "<i8"),
        ("level_bytes", "<i4"),
        ("missing_left", "<i4"),
    ]
)
# `cover` is the sum of the node's hessians.
STATISTICS = np.dtype([("gain", "<f8"), ("cover", "<f8"), ("n_rows", "<i8")])
# A tree adds `weight` times its leaf's values to the outputs from `output` on.
TREE = np.dtype([("start", "<i8"), ("weight", "<f8"), ("output", "<i4"), ("round", "<i4")])


def pack_level_starts(nodes: NDArray[Any]) -> None:
    """Points each split at its two sets, where they follow those of the split before it."""
    set_bytes = 2 * nodes["level_bytes"].astype(np.int64)
    nodes["levels_start"] = (set_bytes.cumsum() - set_bytes) * (set_bytes > 0)


@dataclass(frozen=True)
class Tree:
    """The root is node 0, and children come after their parent."""

    nodes: NDArray[Any]
    level_sets: NDArray[np.uint8]
    # [node, part]. An inner node has the values that it would have as a leaf.
    values: Floats
    statistics: NDArray[Any]
    output: int
    weight: float = 1.0

    @property
    def n_bytes(self) -> int:
        return sum(a.nbytes for a in (self.nodes, self.level_sets, self.values, self.statistics))


@dataclass(frozen=True)
class Forest:
    """Trees end to end. A node's `left` counts from its own tree's start."""

    trees: NDArray[Any]
    nodes: NDArray[Any]
    level_sets: NDArray[np.uint8]
    values: Floats
    statistics: NDArray[Any]

    @classmethod
    def join(cls, rounds: Sequence[Sequence[Tree]]) -> Forest:
        trees = [tree for each in rounds for tree in each]
        sizes = [len(tree.nodes) for tree in trees]
        table = np.zeros(len(trees), TREE)
        table["start"] = np.cumsum(sizes) - sizes
        table["weight"] = [tree.weight for tree in trees]
        table["output"] = [tree.output for tree in trees]
        table["round"] = [index for index, each in enumerate(rounds) for _ in each]
        nodes = np.concatenate([tree.nodes for tree in trees], dtype=NODE)
        pack_level_starts(nodes)
        return cls(
            table,
            nodes,
            np.concatenate([tree.level_sets for tree in trees]),
            np.concatenate([tree.values for tree in trees]),
            np.concatenate([tree.statistics for tree in trees], dtype=STATISTICS),
        )

    @property
    def sizes(self) -> NDArray[np.int64]:
        return np.diff(self.trees["start"], append=len(self.nodes))

    @property
    def n_rounds(self) -> int:
        return int(self.trees["round"][-1]) + 1

    def __len__(self) -> int:
        return len(self.trees)

    def __getitem__(self, index: int) -> Tree:
        start, weight, output, _ = self.trees[index].tolist()
        own = slice(start, start + self.sizes[index])
        return Tree(
            self.nodes[own], self.level_sets, self.values[own], self.statistics[own], output, weight
        )

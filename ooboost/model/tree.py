"""Trees as arrays of nodes: one tree, and many end to end."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ooboost.blocks import Floats
from ooboost.model.dropouts import on_grid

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

    @property
    def is_leaf(self) -> NDArray[np.bool_]:
        return self.nodes["left"] == 0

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
        """Every tree gets the weight 1."""
        trees = [tree for each in rounds for tree in each]
        sizes = [len(tree.nodes) for tree in trees]
        table = np.zeros(len(trees), TREE)
        table["start"] = np.cumsum(sizes) - sizes
        table["weight"] = 1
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

    def split_rounds(self) -> list[list[Tree]]:
        """As `join` takes them."""
        starts = [*self.trees["start"].tolist(), len(self.nodes)]
        sets = np.r_[0, np.cumsum(2 * self.nodes["level_bytes"], dtype=np.int64)][starts].tolist()
        rounds: list[list[Tree]] = [[] for _ in range(self.n_rounds)]
        for index, (start, _, output, round_index) in enumerate(self.trees.tolist()):
            own, own_sets = (
                slice(start, starts[index + 1]),
                self.level_sets[sets[index] : sets[index + 1]],
            )
            tree = Tree(self.nodes[own], own_sets, self.values[own], self.statistics[own], output)
            rounds[round_index].append(tree)
        return rounds

    def with_weights(self, by_round: Floats) -> Forest:
        trees = self.trees.copy()
        trees["weight"] = by_round[trees["round"]]
        return dataclasses.replace(self, trees=trees)

    def rounded(self, grid: float) -> Forest:
        """With the weights in the values, and those rounded to the grid."""
        plain = self.with_weights(np.ones(self.n_rounds))
        return dataclasses.replace(plain, values=on_grid(self.contributions, grid))

    def part(self, start: int, stop: int) -> Forest:
        """The trees from `start` up to `stop`, which keep their round numbers."""
        if stop - start == len(self):
            return self
        trees = self.trees[start:stop].copy()
        own = slice(trees["start"][0], self.trees["start"][stop] if stop < len(self) else None)
        trees["start"] -= own.start
        nodes = self.nodes[own].copy()
        firsts = nodes["levels_start"][nodes["level_bytes"] > 0][:1]
        sets = self.level_sets[firsts.sum() :][: 2 * nodes["level_bytes"].sum(dtype=np.int64)]
        pack_level_starts(nodes)
        return Forest(trees, nodes, sets, self.values[own], self.statistics[own])

    def rounds(self, start: int, stop: int) -> Forest:
        return self.part(*np.searchsorted(self.trees["round"], [start, stop]).tolist())

    def groups(self, n_nodes: int) -> Iterator[Forest]:
        """Runs of whole trees, with about that many nodes each."""
        firsts = np.flatnonzero(np.diff(self.trees["start"] // max(1, n_nodes), prepend=-1))
        return itertools.starmap(self.part, itertools.pairwise([*firsts.tolist(), len(self)]))

    def nodes_on(self, used: NDArray[np.intp]) -> NDArray[Any]:
        """A copy of the nodes, whose features are positions in the ascending `used`."""
        nodes = self.nodes.copy()
        nodes["feature"] = np.searchsorted(used, nodes["feature"]) * (nodes["left"] != 0)
        return nodes

    @property
    def depths(self) -> NDArray[np.int32]:
        """Of each node."""
        depths = np.zeros(len(self.nodes), np.int32)
        lefts = self.nodes["left"] + np.repeat(self.trees["start"], self.sizes)
        level = self.trees["start"]
        while len(level := level[self.nodes["left"][level] != 0]):
            depth, level = depths[level[0]] + 1, np.r_[lefts[level], lefts[level] + 1]
            depths[level] = depth
        return depths

    @property
    def contributions(self) -> Floats:
        """What each node adds to a margin, as a leaf."""
        return np.repeat(self.trees["weight"], self.sizes)[:, None] * self.values

    @property
    def n_bytes(self) -> int:
        return sum(array.nbytes for array in vars(self).values())

    @property
    def sizes(self) -> NDArray[np.int64]:
        return np.diff(self.trees["start"], append=len(self.nodes))

    @property
    def n_rounds(self) -> int:
        return int(self.trees["round"][-1]) + 1

    def __len__(self) -> int:
        return len(self.trees)

    def __getitem__(self, index: int) -> Tree:
        own = self.part(index, index + 1)
        return Tree(
            own.nodes, own.level_sets, own.values, own.statistics, int(own.trees["output"][0])
        )

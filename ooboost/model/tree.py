"""Trees as arrays of nodes: one tree, and many end to end."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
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


def _shift_sets(nodes: NDArray[Any], n_bytes: int) -> None:
    nodes["levels_start"] += n_bytes * (nodes["level_bytes"] > 0)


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
    def join(cls, rounds: Sequence[Sequence[Tree]], first_round: int = 0) -> Forest:
        trees = [tree for each in rounds for tree in each]
        sizes = [len(tree.nodes) for tree in trees]
        table = np.zeros(len(trees), TREE)
        table["start"] = np.cumsum(sizes) - sizes
        table["weight"] = [tree.weight for tree in trees]
        table["output"] = [tree.output for tree in trees]
        table["round"] = [index for index, each in enumerate(rounds, first_round) for _ in each]
        nodes = np.concatenate([tree.nodes for tree in trees], dtype=NODE)
        pack_level_starts(nodes)
        return cls(
            table,
            nodes,
            np.concatenate([tree.level_sets for tree in trees]),
            np.concatenate([tree.values for tree in trees]),
            np.concatenate([tree.statistics for tree in trees], dtype=STATISTICS),
        )

    def followed_by(self, later: Forest) -> Forest:
        parts = zip(vars(self).values(), vars(later).values(), strict=True)
        both = Forest(*(np.concatenate(pair, dtype=pair[0].dtype) for pair in parts))
        both.trees["start"][len(self) :] += len(self.nodes)
        _shift_sets(both.nodes[len(self.nodes) :], len(self.level_sets))
        return both

    def part(self, start: int, stop: int) -> Forest:
        """The trees from `start` up to `stop`, which keep their round numbers."""
        if stop - start == len(self):
            return self
        trees = self.trees[start:stop].copy()
        own = slice(trees["start"][0], self.trees["start"][stop] if stop < len(self) else None)
        trees["start"] -= own.start
        nodes = self.nodes[own].copy()
        with_sets = nodes[nodes["level_bytes"] > 0]
        ends = with_sets["levels_start"] + 2 * with_sets["level_bytes"]
        first = with_sets["levels_start"].min(initial=len(self.level_sets))
        _shift_sets(nodes, -first)
        sets = self.level_sets[first : ends.max(initial=0)]
        return Forest(trees, nodes, sets, self.values[own], self.statistics[own])

    def rounds(self, start: int, stop: int) -> Forest:
        return self.part(*np.searchsorted(self.trees["round"], [start, stop]).tolist())

    def groups(self, n_nodes: int) -> Iterator[Forest]:
        """Runs of whole trees, with about that many nodes each."""
        firsts = np.flatnonzero(np.diff(self.trees["start"] // max(1, n_nodes), prepend=-1))
        return itertools.starmap(self.part, itertools.pairwise([*firsts.tolist(), len(self)]))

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
        start, weight, output, _ = self.trees[index].tolist()
        own = slice(start, start + self.sizes[index])
        return Tree(
            self.nodes[own], self.level_sets, self.values[own], self.statistics[own], output, weight
        )

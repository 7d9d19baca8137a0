"""A tree while it grows. It may hold nodes that the finished tree will not."""

from __future__ import annotations

import numpy as np

from ooboost.growing.shard import Ids, Splits
from ooboost.model.tree import NODE, STATISTICS, Tree
from ooboost.objectives import Floats

_SUMS = [("gradient", "i8"), ("hessian", "i8")]
# Mirrors Growth in ext/frontier.pxd.
GROWTH = np.dtype(
    [
        ("total", _SUMS),
        ("left", _SUMS),
        ("gain", "f8"),
        ("n_rows", "i8"),
        ("depth", "i4"),
        ("slot", "i4"),
    ]
)
NO_SLOT = -1


class Draft:
    """A node with a gain has its best split in `nodes`. `left` is set once it has children."""

    def __init__(self, level_bytes: int) -> None:
        self.size = 0
        self.nodes, self.growth = np.zeros(0, NODE), np.zeros(0, GROWTH)
        self.level_sets = np.zeros((0, max(1, 2 * level_bytes)), np.uint8)
        # Whether the shard has divided a node's rows between its children.
        self.is_applied = np.zeros(0, bool)
        self._reserve(64)

    def _reserve(self, capacity: int) -> None:
        self.nodes, self.growth = np.resize(self.nodes, capacity), np.resize(self.growth, capacity)
        self.level_sets = np.resize(self.level_sets, (capacity, self.level_sets.shape[1]))
        # Plain views, since picking a field out of a record array is slow.
        sums = self.growth.view(np.int64).reshape(capacity, -1)
        self.total, self.left_sums = sums[:, 0:2], sums[:, 2:4]
        self.left = self.nodes["left"]
        self.gain, self.n_rows = self.growth["gain"], self.growth["n_rows"]
        self.depth, self.slot = self.growth["depth"], self.growth["slot"]
        self.is_applied = np.resize(self.is_applied, capacity)

    def restart(self) -> None:
        self.size = 0
        self._add_nodes(1)
        self.depth[0] = 0

    def _add_nodes(self, count: int) -> None:
        start, self.size = self.size, self.size + count
        if self.size > len(self.nodes):
            self._reserve(self.size * 3 // 2)
        new = slice(start, self.size)
        self.left[new] = self.gain[new] = self.is_applied[new] = 0
        self.slot[new] = NO_SLOT

    def add_children(self, parents: Ids) -> None:
        start = self.size
        self._add_nodes(2 * len(parents))
        left, right = slice(start, self.size, 2), slice(start + 1, self.size, 2)
        self.left[parents] = np.arange(start, self.size, 2)
        self.total[left] = self.left_sums[parents]
        self.total[right] = self.total[parents] - self.total[left]
        self.depth[left] = self.depth[right] = self.depth[parents] + 1

    def children(self, parents: Ids) -> Ids:
        """As [parent, side]."""
        return self.left[parents][:, None] + np.array([0, 1], np.int32)

    def splits(self, chosen: Ids) -> Splits:
        return Splits(self.nodes[: self.size], self.level_sets.ravel(), chosen)

    def finish(
        self, picked: Ids, kept: Ids, values: Floats, hessian_scale: float, output: int
    ) -> Tree:
        """`kept` is the root, and then the children of each picked node in turn."""
        position = np.empty(self.size, np.int32)
        position[kept] = np.arange(len(kept))
        inner = position[picked]
        nodes, statistics = np.zeros(len(kept), NODE), np.zeros(len(kept), STATISTICS)
        nodes[inner] = self.nodes[picked]
        nodes["left"][inner] = np.arange(1, len(kept), 2)
        statistics["gain"][inner] = self.gain[picked]
        statistics["cover"] = self.total[kept, 1] / hessian_scale
        statistics["n_rows"] = self.n_rows[kept]

        set_bytes = 2 * nodes["level_bytes"]
        has_sets = np.flatnonzero(set_bytes)
        nodes["levels_start"] = (np.cumsum(set_bytes) - set_bytes) * (set_bytes > 0)
        is_used = np.arange(self.level_sets.shape[1]) < set_bytes[has_sets, None]
        return Tree(
            nodes, self.level_sets[kept[has_sets]][is_used], values[kept, None], statistics, output
        )

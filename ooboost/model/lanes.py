"""Plans the scoring of small trees on bytes, which vectors compare many at a time."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ooboost.blocks import Floats

# A lane has a byte for each row: how many of some thresholds its value reaches. Missing is the
# lowest byte or the highest. These mirror ext/lanes.pxd.
LANE_THRESHOLDS = 254
LANE = np.dtype([(name, "i4") for name in ("feature", "first", "missing")])
MOST_LEAVES = 256
# Measured costs for one row, in about nanoseconds. Only speed depends on them.
_STEP, _NUMERIC_SPLIT, _SET_SPLIT, _FEATURE = 3.0, 0.03, 1.0, 3.0


class Lanes(NamedTuple):
    # By tree, whether it is scored on lanes.
    is_used: NDArray[np.uint8]
    # Each feature's lowest value and then its thresholds, end to end.
    edges: Floats
    edge_starts: NDArray[np.int64]
    lanes: NDArray[Any]
    # By node: its lane, or -1 for a split on levels, and the highest byte that goes left.
    lane_of: NDArray[np.int32]
    bars: NDArray[np.uint8]


def plan_lanes(
    nodes: NDArray[Any], starts: NDArray[np.int64], depths: NDArray[np.int32], n_features: int
) -> Lanes | None:
    """None where walking each row down each tree is as quick. A leaf's `left` is before itself."""
    sizes = np.diff(starts, append=len(nodes))
    is_split = nodes["left"] > np.arange(len(nodes)) - np.repeat(starts, sizes)
    is_numeric = is_split & (nodes["level_bytes"] == 0)
    costs = np.add.reduceat(np.where(is_numeric, _NUMERIC_SPLIT, _SET_SPLIT * is_split), starts)
    savings = (_STEP * depths - costs) * (sizes < 2 * MOST_LEAVES)
    chosen = np.flatnonzero(is_numeric & np.repeat(savings > 0, sizes))
    features, thresholds = nodes["feature"][chosen], nodes["threshold"][chosen]
    if savings.clip(0).sum() <= _FEATURE * len(np.unique(features)) or np.isnan(thresholds).any():
        return None
    # Complex numbers sort by their real part, and then by the other.
    pairs = np.column_stack([features, thresholds]).view(complex).ravel()
    distinct, positions = np.unique(pairs, return_inverse=True)
    firsts = np.searchsorted(distinct.real, np.arange(n_features + 1))
    bands, bars = np.divmod(positions - firsts[features], LANE_THRESHOLDS)
    keys = (features.astype(np.int64) << 32) + 2 * bands + 1 - nodes["missing_left"][chosen]
    keys, own_lanes = np.unique(keys, return_inverse=True)
    lanes = np.zeros(len(keys), LANE)
    lanes["feature"], lanes["missing"] = keys >> 32, 255 * (keys & 1)
    lanes["first"] = (keys % 2**32 >> 1) * LANE_THRESHOLDS
    lane_of, all_bars = np.full(len(nodes), -1, np.int32), np.zeros(len(nodes), np.uint8)
    lane_of[chosen], all_bars[chosen] = own_lanes, bars
    edges = np.insert(distinct.imag, firsts[:-1], -np.inf)
    edge_starts = firsts + np.arange(n_features + 1)
    return Lanes((savings > 0).view(np.uint8), edges, edge_starts, lanes, lane_of, all_bars)

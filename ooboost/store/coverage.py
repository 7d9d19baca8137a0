"""What a store's rows held that its bins do not show."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray

from ooboost.blocks import Floats


class Coverage(NamedTuple):
    # Each feature's lowest and highest number, or NaN where it had none.
    ranges: Floats
    # The levels that were too rare to keep, and are stored as missing. See `hash_levels`.
    rare_levels: NDArray[np.uint64]
    # The features that had more such levels than could be remembered.
    has_lost_levels: NDArray[np.bool_]

    def may_hide(self, feature: int, levels: Iterable[str]) -> NDArray[np.bool_]:
        """Of levels that the bins lack, those that some row may have had."""
        is_rare = np.isin(hash_levels(feature, levels), self.rare_levels)
        return is_rare | self.has_lost_levels[feature]

    def joined(self, other: Coverage) -> Coverage:
        """The ranges stay, as they are those that the cuts were chosen for."""
        rare_levels = np.union1d(self.rare_levels, other.rare_levels)
        return Coverage(self.ranges, rare_levels, self.has_lost_levels | other.has_lost_levels)


def hash_levels(feature: int, levels: Iterable[str]) -> NDArray[np.uint64]:
    """Rare levels are often ids, which hashes keep out of the manifest, and keep small."""
    hashes = (xxhash.xxh3_64_intdigest(level.encode(), feature) for level in levels)
    return np.fromiter(hashes, np.uint64)

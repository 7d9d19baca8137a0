"""What the readers of other libraries' models give."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray

from ooboost.blocks import Floats
from ooboost.errors import FormatError
from ooboost.objectives import Loss


class ForeignTree(NamedTuple):
    """The arrays are by node, in any order that has the root first."""

    round: int
    output: int
    # Both are -1 at a leaf.
    lefts: list[int]
    rights: list[int]
    features: NDArray[Any]
    # A value below it goes left.
    thresholds: Floats
    missing_left: NDArray[Any]
    # For each split on levels, the codes of those that go left.
    left_codes: Mapping[int, Sequence[int]]
    # Only the leaves' are used.
    values: Floats
    gains: Floats
    covers: Floats
    n_rows: Any = 0


class Unnamed(NamedTuple):
    """Stands for levels that a file does not have."""

    cause: str


class Foreign(NamedTuple):
    loss: Loss
    intercept: Floats
    n_features: int
    # None where columns are told apart by position.
    names: list[str] | None
    # For each categorical feature, the level of each code.
    levels: Mapping[int, Mapping[int, Any] | Unnamed]
    trees: list[ForeignTree]
    # Ours, as far as the file has them. Constraints are by position.
    params: dict[str, Any]
    # The features in which 0 is missing.
    without_zero: Sequence[int] = ()
    # Whether its library compares a category's code with the missing value, and not the category.
    misses_codes: bool = False
    # Whether it weighed the classes by their counts, which it has not saved.
    is_balanced: bool = False


def inexpressible(what: str) -> FormatError:
    return FormatError(f"it has {what}, which ooboost cannot express")

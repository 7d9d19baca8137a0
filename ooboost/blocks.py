"""Rows as losses and metrics see them: a block at a time, wherever they are held."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from fractions import Fraction
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from ooboost._ext import measures

Floats = NDArray[np.float64]
Result = TypeVar("Result")

# What a visit can ask for. Those in the first line are also a store's files.
OFFSETS, EXPOSURES, GROUPS, TIMES = "offsets", "exposures", "groups", "times"
MARKS, FOLDS = "marks", "folds"
# With this, it sees only copies of the rows that the fold holds out. Without, those weigh 0.
HELD = "held"


class Fold(NamedTuple):
    """Rows are dealt into numbered parts. It trains on those below `stop`, apart from `held`."""

    # Each fold has margins of its own.
    number: int
    held: int
    stop: int

    def trains_on(self, parts: NDArray[np.uint8]) -> NDArray[np.bool_]:
        return (parts != self.held) & (parts < self.stop)


class Block(NamedTuple):
    """Consecutive rows. `margins` is [output, row], and `weights` is None where all are 1."""

    margins: Floats
    labels: Floats
    weights: Floats | None
    offsets: Floats | None = None
    exposures: Floats | None = None
    # A hash of each row's group, in the bits of a float.
    groups: Floats | None = None
    times: Floats | None = None
    # Each row's part, as `Fold` counts them.
    folds: Any = None
    # Each row's leaves, as ext/refits.pyx reads them.
    marks: Any = None
    first_row: int = 0

    def take(self, rows: NDArray[np.intp]) -> Block:
        """Without marks."""
        arrays: Any = (each if each is None else each.take(rows, axis=-1) for each in self[:-2])
        return Block(*arrays)._replace(first_row=self.first_row)


class Visit(Protocol):
    def __call__(
        self, work: Callable[[Iterable[Block]], Result], *extras: str, apart: bool = False
    ) -> list[Result]:
        """Does the work on each share of the rows, in order. A block lasts until the next.

        With `apart`, any block may be a share of its own, and threads may take several at once.
        The work may be pickled, so it must not refer to whatever holds the rows.
        """


def visiting(blocks: Iterable[Block]) -> Visit:
    """For blocks that have their extras already, and can be gone through again."""
    return lambda work, *extras, apart=False: [work(blocks)]


def weighted_mean(
    visit: Visit, add: Callable[[measures.ExactSum, Block], None], *extras: str, apart: bool = False
) -> Fraction:
    """`add` adds a block's values, times their weights. Nothing is rounded after that."""

    def sum_up(blocks: Iterable[Block]) -> tuple[Fraction, Fraction]:
        total, mass, n_unweighted = measures.ExactSum(), measures.ExactSum(), 0
        for block in blocks:
            add(total, block)
            if block.weights is None:
                n_unweighted += len(block.labels)
            else:
                mass.add(block.weights)
        return total.value, mass.value + n_unweighted

    totals, masses = zip(*visit(sum_up, *extras, apart=apart), strict=True)
    return Fraction(sum(totals), sum(masses))


def mean_of(
    visit: Visit, values: Callable[[Block], NDArray[Any]], *extras: str, apart: bool = True
) -> float:
    def add(total: measures.ExactSum, block: Block) -> None:
        total.add(values(block) * (1.0 if block.weights is None else block.weights))

    return float(weighted_mean(visit, add, *extras, apart=apart))


def highest_of(visit: Visit, values: Callable[[Block], Any]) -> float:
    def highest(block: Block) -> float:
        if block.weights is None:
            return np.max(values(block))
        return np.max(np.where(block.weights > 0, values(block), -np.inf))

    return float(max(visit(lambda blocks: max(map(highest, blocks)), apart=True)))

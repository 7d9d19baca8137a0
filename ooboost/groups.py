"""Goes through rows group by group, as ranking does."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ooboost.blocks import GROUPS, Block, Visit
from ooboost.errors import DataError

MAX_GROUP_ROWS = 50_000
_KEYS_AT_ONCE = 1 << 19
# Two blocks' worth of rows and their gradients, and the keys that are compared at once.
GROUP_MEMORY = 24 << 20
GROUP_MEMORY_A_THREAD = 88 * MAX_GROUP_ROWS


def whole_groups(blocks: Iterable[Block]) -> Iterator[tuple[Block, NDArray[np.int64]]]:
    """The same rows in blocks that end with a group, and the bounds of each block's groups."""
    rest = None
    for block in blocks:
        if rest is not None:
            block = _join(rest, block)
        assert block.groups is not None
        keys = block.groups.view(np.uint64)
        starts = np.flatnonzero(np.r_[True, keys[1:] != keys[:-1]])
        if (is_large := np.diff(starts, append=len(keys)) > MAX_GROUP_ROWS).any():
            raise DataError(
                f"The group that starts at row {block.first_row + starts[is_large][0] + 1:,} has "
                f"over {MAX_GROUP_ROWS:,} rows, which is too many to rank."
            )
        if len(starts) > 1:
            yield _copy(block, slice(0, starts[-1])), starts
        rest = _copy(block, slice(starts[-1], None))
    if rest is not None:
        yield rest, np.array([0, len(rest.labels)])


def _copy(block: Block, rows: slice) -> Block:
    arrays = (block.margins, block.labels, block.weights, block.groups)
    margins, labels, weights, groups = (a if a is None else a[..., rows].copy() for a in arrays)
    return Block(margins, labels, weights, groups=groups, first_row=block.first_row + rows.start)  # type: ignore[arg-type]


def _join(first: Block, second: Block) -> Block:
    names = [
        name
        for name in ("margins", "labels", "weights", GROUPS)
        if getattr(first, name) is not None
    ]
    both: dict[str, Any] = {
        name: np.concatenate([getattr(first, name), getattr(second, name)], -1) for name in names
    }
    return first._replace(**both)


def check_groups(visit: Visit, name: str) -> None:
    """Refuses a group whose rows are not together, in bounded memory."""

    def firsts(blocks: Iterable[Block], part: int, n_parts: int) -> NDArray[np.uint64]:
        found = []
        for block, starts in whole_groups(blocks):
            assert block.groups is not None
            keys = block.groups.view(np.uint64)[starts[:-1]]
            rows = (block.first_row + starts[:-1]).astype(np.uint64)
            found.append(np.stack([keys, rows])[:, keys % n_parts == part])
        return np.concatenate(found, axis=1)

    counts = visit(lambda blocks: sum(len(each) - 1 for _, each in whole_groups(blocks)), GROUPS)
    n_parts = -(-sum(counts) // _KEYS_AT_ONCE)
    for part in range(n_parts):
        found = visit(functools.partial(firsts, part=part, n_parts=n_parts), GROUPS)
        keys, rows = np.concatenate(found, axis=1)
        order = np.argsort(keys, kind="stable")
        if len(repeats := np.flatnonzero(np.diff(keys[order]) == 0)):
            first, again = rows[order[repeats[0] : repeats[0] + 2]] + 1
            raise DataError(
                f"A group's rows must follow one another, and in {name} the group of row {first:,} "
                f"comes again at row {again:,}. Sort the rows by their group, and if files number "
                "their groups separately, give each group an id of its own."
            )

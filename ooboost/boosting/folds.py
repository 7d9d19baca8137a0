"""Deals a store's rows into parts, of which each fold holds one out."""

from __future__ import annotations

import dataclasses
import heapq
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ooboost._ext.survey import hash_rows
from ooboost.blocks import FOLDS, GROUPS, TIMES, Block, Floats, Fold
from ooboost.draws import Purpose, draw_key
from ooboost.errors import DataError, ParameterError
from ooboost.growing.shard import Shard
from ooboost.metrics.catalog import uses_groups
from ooboost.objectives import Loss, Objective
from ooboost.params import Params
from ooboost.store.store import LABELS, Store

# Groups are dealt by their hash's bucket, so that any number of them takes the same memory.
_BUCKETS = 1 << 16
_SAMPLED_TIMES = 1 << 17

# Gives each block in turn, with its rows' parts.
Dealer = Callable[[Iterable[Block]], Iterator[tuple[Block, NDArray[Any]]]]


class TooFewRowsError(DataError):
    """Some fold would have no row to hold out."""


@dataclass(frozen=True)
class Folding:
    split: str
    n_parts: int
    folds: list[Fold]
    dealer: Dealer
    # A factor on the weights of the positive rows that are held out.
    positive_weight: float = 1.0

    def only(self, index: int) -> Folding:
        return dataclasses.replace(self, folds=[self.folds[index % len(self.folds)]]).last(1)

    def last(self, n_folds: int) -> Folding:
        """Only those folds, which by time are the latest."""
        kept = [fold._replace(number=index) for index, fold in enumerate(self.folds[-n_folds:])]
        return dataclasses.replace(self, folds=kept)

    def describe(self) -> str:
        count, last = len(self.folds), "the latest " * (self.split == "time")
        way = {"group": "by group", "time": "by time"}.get(self.split, self.split)
        return f"{last}{count} of {self.n_parts} parts of the rows ({way})"

    def deal(self, shard: Shard) -> None:
        def write(blocks: Iterable[Block]) -> NDArray[np.int64]:
            counts = np.zeros(self.n_parts, np.int64)
            for block, parts in self.dealer(blocks):
                block.folds[:] = parts
                counts += np.bincount(block.folds, minlength=self.n_parts)
            return counts

        counts = np.sum(shard.visit(write, FOLDS, GROUPS, TIMES), axis=0)
        needed = [fold.held for fold in self.folds]
        if not counts[needed].all() or counts[needed].max() == shard.n_rows:
            raise TooFewRowsError(
                f"{shard.n_rows:,} rows cannot fill {len(self.folds)} folds. Lower n_folds."
            )


def choose_split(store: Store, objective: Objective, params: Params) -> str:
    schema = store.schema
    usual = "stratified" if objective.classes else "random"
    split = params.split or ("time" if schema.time else "group" if schema.group else usual)
    if split in ("time", "group") and schema.roles[split] is None:
        raise ParameterError(f"split={split!r} needs a {split} column.")
    if split == "stratified" and not objective.classes:
        raise ParameterError("split='stratified' needs classes, and this is a regression.")
    if split not in ("time", "group") and needs_whole_groups(objective, params):
        raise ParameterError(f"Ranking needs whole groups, which split={split!r} would part.")
    return split


def needs_whole_groups(objective: Objective, params: Params) -> bool:
    return objective.loss is Loss.lambdarank or uses_groups(params.metrics)


def count_parts(store: Store, objective: Objective, params: Params, n_folds: int) -> int:
    """By time, the first part has no fold."""
    return n_folds + (choose_split(store, objective, params) == "time")


def unit_of(split: str) -> str:
    """What a split deals out."""
    return split if split in ("time", "group") else "row"


def plan_folds(store: Store, objective: Objective, params: Params, n_parts: int) -> Folding:
    """With fewer parts if there are too few groups or times.

    By time, a fold trains on the parts before its own, so the first part has no fold.
    """
    split, key = choose_split(store, objective, params), draw_key(params.seed, Purpose.FOLDS, 0)
    if split == "time":
        n_parts, dealer = _by_time(store, n_parts, key, needs_whole_groups(objective, params))
    elif split == "group":
        n_parts, dealer = _by_group(store, n_parts, key)
    else:
        n_parts = min(n_parts, store.n_rows)
        dealer = _by_stratum(store, objective if split == "stratified" else None, n_parts, key)
    if n_parts < 2:
        raise TooFewRowsError(f"There is only one {unit_of(split)}, so nothing can be held out.")
    folds = [Fold(part, part, n_parts) for part in range(n_parts)]
    if split == "time":
        folds = [Fold(part - 1, part, part) for part in range(1, n_parts)]
    return Folding(split, n_parts, folds, dealer)


def _by_stratum(store: Store, classes: Objective | None, n_parts: int, key: int) -> Dealer:
    """Each run of as many of a stratum's rows as there are parts gets them all, in some order."""
    n_strata = len(classes.classes) if classes else 1

    def count(share: Store) -> tuple[int, Any]:
        if classes is None or not share.n_after:
            return share.n_before, np.full(n_strata, share.n_rows)
        strata = (classes.encode(each).astype(np.int16) for each in share.numbers_of(LABELS))
        return share.n_before, sum(np.bincount(each, minlength=n_strata) for each in strata)

    # By the first row of each share, the rows of each stratum that come before it.
    first_rows, sizes = zip(*store.gather(count), strict=True)
    earlier = dict(zip(first_rows, np.cumsum(sizes, axis=0) - sizes, strict=True))

    def parts_of(stratum: int, first: int, count: int) -> NDArray[np.intp]:
        start = first - first % n_parts
        n_runs = -(-(first + count - start) // n_parts)
        draws = hash_rows((key + stratum) % 2**64, start, n_runs * n_parts)
        return draws.reshape(n_runs, n_parts).argsort(axis=1).ravel()[first - start :][:count]

    def deal(blocks: Iterable[Block]) -> Iterator[tuple[Block, NDArray[Any]]]:
        for index, block in enumerate(blocks):
            if index == 0:
                seen = earlier[block.first_row].copy()
            strata = (block.labels * (n_strata > 1)).astype(np.int16)
            counts = np.bincount(strata, minlength=n_strata)
            parts = np.empty(len(strata), np.uint8)
            parts[np.argsort(strata, kind="stable")] = np.concatenate(
                [parts_of(at, seen[at], int(counts[at])) for at in np.flatnonzero(counts).tolist()]
            )
            seen += counts
            yield block, parts

    return deal


def _by_group(store: Store, n_parts: int, key: int) -> tuple[int, Dealer]:
    """The largest groups go first, each to the part that has the fewest rows."""

    def buckets(groups: Any) -> NDArray[np.intp]:
        return (groups.view(np.uint64) % _BUCKETS).astype(np.intp)

    def count(share: Store) -> Any:
        pages = share.numbers_of(GROUPS)
        return sum(np.bincount(buckets(groups), minlength=_BUCKETS) for groups in pages)

    sizes = np.sum(store.gather(count), axis=0)
    filled = np.lexsort((hash_rows(key, 0, _BUCKETS), -sizes))[: np.count_nonzero(sizes)]
    loads = [(0, part) for part in range(min(n_parts, len(filled)))]
    part_of = np.zeros(_BUCKETS, np.uint8)
    for bucket, size in zip(filled.tolist(), sizes[filled].tolist(), strict=True):
        load, part = loads[0]
        part_of[bucket] = part
        heapq.heapreplace(loads, (load + size, part))
    return len(loads), lambda blocks: ((each, part_of[buckets(each.groups)]) for each in blocks)


def _by_time(store: Store, n_parts: int, key: int, is_ranked: bool) -> tuple[int, Dealer]:
    """Parts are about equal, and rows of one time stay together. So do a ranking's groups."""

    def timed(times: Floats, groups: Any, last: list[Any]) -> Floats:
        """A group has its first row's time. `last` carries the latest group to the next block."""
        if not is_ranked:
            return times
        keys = groups.view(np.uint64)
        is_first = np.r_[last[0] is None or keys[0] != last[0], keys[1:] != keys[:-1]]
        times = np.r_[last[1], times[is_first]][np.cumsum(is_first)]
        last[:] = keys[-1], times[-1]
        return times

    def sample(share: Store) -> Floats:
        sampled, first_row, last = [], share.n_before, [None, 0.0]
        pages = (share.numbers_of(part) for part in (TIMES, GROUPS if is_ranked else TIMES))
        for times, groups in zip(*pages, strict=True):
            is_drawn = hash_rows(key, first_row, len(times)) % n_rows < _SAMPLED_TIMES
            sampled.append(timed(times, groups, last)[is_drawn])
            first_row += len(times)
        return np.concatenate(sampled)

    n_rows = store.n_rows
    edges = _even_edges(np.concatenate(store.gather(sample)), n_parts)

    def deal(blocks: Iterable[Block]) -> Iterator[tuple[Block, NDArray[Any]]]:
        last = [None, 0.0]
        for block in blocks:
            assert block.times is not None
            yield block, np.searchsorted(edges, timed(block.times, block.groups, last), "right")

    return len(edges) + 1, deal


def _even_edges(times: Floats, n_parts: int) -> Floats:
    """The first time of each part but the first."""
    distinct, counts = np.unique(times, return_counts=True)
    earlier, edges, stop = np.cumsum(counts) - counts, [], len(distinct)
    for part in range(min(n_parts, stop) - 1, 0, -1):
        # Each of the parts before it needs a time of its own.
        wanted = counts[:stop].sum() * part / (part + 1)
        stop = part + int(np.abs(earlier[part:stop] - wanted).argmin())
        edges.append(distinct[stop])
    return np.array(edges[::-1])

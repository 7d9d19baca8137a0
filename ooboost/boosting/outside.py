"""Gradients that the row-by-row kernel cannot compute: a user's own, and those of ranking."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from ooboost._ext.queries import Groups
from ooboost.blocks import Block
from ooboost.errors import ParameterError
from ooboost.groups import whole_groups
from ooboost.metrics.catalog import name_of
from ooboost.metrics.measuring import for_users


def write_own_gradients(loss: Callable[..., Any], blocks: Iterable[Block]) -> None:
    for block in blocks:
        margins = for_users(block.margins)
        found = loss(block.labels.copy(), margins)
        try:
            gradient, hessian = (np.asarray(each, float) for each in found)
            pairs = np.stack([gradient, np.broadcast_to(hessian, margins.shape)], axis=-1)
        except (TypeError, ValueError):
            raise ParameterError(
                f"The objective {name_of(loss)} must return gradients and hessians, each shaped "
                f"like the margins, which are {margins.shape} here."
            ) from None
        if not (np.abs(pairs).max() < 1e38 and hessian.min() >= 0):
            raise ParameterError(
                f"The objective {name_of(loss)} must return finite gradients, and finite hessians "
                "of at least 0. Where a loss curves downwards, return a positive stand-in."
            )
        block.marks.view(np.float32)[:] = pairs.reshape(len(margins), -1, 2).transpose(1, 0, 2)


def write_ranking_gradients(n_threads: int, blocks: Iterable[Block]) -> None:
    # A group may go on into later blocks, so its rows' places wait here until it has ended.
    places: deque[Any] = deque()

    def noted() -> Iterator[Block]:
        for block in blocks:
            places.append(block.marks[0].view(np.float32))
            yield block

    for block, starts in whole_groups(noted()):
        pairs = Groups(block.margins[0], block.labels, starts, n_threads).derivatives().T
        while len(pairs):
            place = places.popleft()
            place[: len(pairs)] = pairs[: len(place)]
            if len(place) > len(pairs):
                places.appendleft(place[len(pairs) :])
            pairs = pairs[len(place) :]

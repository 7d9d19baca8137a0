"""Restates a forest for a schema whose features or levels stand in another order."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ooboost.model.tree import Forest, pack_level_starts
from ooboost.schema import Feature


def recode(forest: Forest, old: Sequence[Feature], new: Sequence[Feature]) -> Forest:
    """`new` has every feature and level of `old`."""
    positions = {feature.name: position for position, feature in enumerate(new)}
    moved = np.array([positions[feature.name] for feature in old], np.int32)
    new_codes = {}
    for index, feature in enumerate(old):
        before, after = feature.levels or (), new[positions[feature.name]].levels or ()
        if before != after[: len(before)]:
            codes = {level: code for code, level in enumerate(after)}
            new_codes[index] = np.array([codes[level] for level in before])
    nodes, level_sets = forest.nodes.copy(), forest.level_sets
    if new_codes:
        pieces = [level_sets[:0]]
        for index in np.flatnonzero(nodes["level_bytes"]).tolist():
            _, feature, _, start, n_bytes, _ = nodes[index].tolist()
            sets = level_sets[start : start + 2 * n_bytes].reshape(2, n_bytes)
            if feature in new_codes:
                sets = _move_bits(sets, new_codes[feature])
            nodes["level_bytes"][index] = sets.shape[1]
            pieces.append(sets.ravel())
        pack_level_starts(nodes)
        level_sets = np.concatenate(pieces)
    nodes["feature"] = moved[nodes["feature"]] * (nodes["left"] != 0)
    return dataclasses.replace(forest, nodes=nodes, level_sets=level_sets)


def _move_bits(sets: NDArray[np.uint8], codes: NDArray[np.intp]) -> NDArray[np.uint8]:
    bits = np.zeros((2, codes.max() + 1), np.uint8)
    bits[:, codes] = np.unpackbits(sets, axis=1, count=len(codes), bitorder="little")
    return np.packbits(bits, axis=1, bitorder="little")

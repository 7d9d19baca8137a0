"""Keys for random draws. Each depends on its purpose and place alone, never on earlier draws."""

from __future__ import annotations

import enum
import struct

import xxhash


class Purpose(enum.IntEnum):
    ROWS = 0
    FEATURES = 1
    DROPOUT = 2
    SKIPPING = 3
    FOLDS = 4
    SHADOWS = 5
    SKETCHES = 6
    EXPLAINING = 7
    TUNING = 8


def draw_key(seed: int, purpose: Purpose, round_index: int, output: int = 0) -> int:
    return xxhash.xxh3_64_intdigest(struct.pack("<3q", purpose, round_index, output), seed)

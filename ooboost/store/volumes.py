"""Keeps a store that changes often from gathering dead rows and open files."""

from __future__ import annotations

import dataclasses
import os
import secrets
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import IO

from ooboost.resources import MIB, writing_to
from ooboost.store.ingest import Destination
from ooboost.store.store import CODES, LABELS, VALUES, Segment

_MOST_VOLUMES = 24


def tidy_volumes(
    segments: Sequence[Segment], files: dict[str, IO[bytes]], destination: Destination
) -> list[Segment]:
    """Copies the segments of mostly dead volumes, and of surplus small ones, to a new volume.

    Its files are added to `files`.
    """
    live: Counter[str] = Counter()
    for segment in segments:
        live[segment.volume] += segment.n_rows
    sizes = {each: os.fstat(files[f"{each}.{LABELS}"].fileno()).st_size // 8 for each in live}
    moving = {volume for volume in live if 2 * live[volume] < sizes[volume]}
    if len(live) > _MOST_VOLUMES:
        moving |= {volume for volume, _ in live.most_common()[_MOST_VOLUMES // 2 :]}
    if not moving:
        return list(segments)
    volume, tidied = secrets.token_hex(6), []
    parts = {name.partition(".")[2] for name in files}
    with writing_to(destination.name):
        targets = {part: destination.create_file(f"{volume}.{part}") for part in parts}
        files |= {f"{volume}.{part}": file for part, file in targets.items()}
        for segment in segments:
            if segment.volume in moving:
                starts = _copy(segment, files, targets)
                segment = dataclasses.replace(
                    segment,
                    volume=volume,
                    codes_offset=starts[CODES],
                    volume_row=starts[LABELS] // 8,
                    values_offset=starts.get(VALUES, 0),
                )
            tidied.append(segment)
        for file in targets.values():
            file.flush()
    return tidied


def _copy(
    segment: Segment, files: Mapping[str, IO[bytes]], targets: Mapping[str, IO[bytes]]
) -> dict[str, int]:
    starts = {part: target.tell() for part, target in targets.items()}
    for part, target in targets.items():
        source = files[f"{segment.volume}.{part}"].fileno()
        start, size = 8 * segment.volume_row, 8 * segment.n_rows
        if part == CODES:
            start, size = segment.codes_offset, segment.codes_bytes
        elif part == VALUES:
            start, size = segment.values_offset, sum(segment.value_sizes)
        for done in range(0, size, MIB):
            target.write(os.pread(source, min(MIB, size - done), start + done))
    return starts

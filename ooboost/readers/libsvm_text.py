"""Recognizes LIBSVM text, and parses it into blocks of rows."""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ooboost._ext.libsvm import parse_rows
from ooboost.errors import DataError
from ooboost.readers.source import SparseRows
from ooboost.readers.sparse_part import MAX_WIDTH, WIDTH_LIMIT, Limits

# An entry is at least " 1:1", and a row at least "1\n".
SHORTEST_ENTRY, _SHORTEST_ROW = 4, 2
_NUMBER = rb"[-+]?(?:\d++\.?\d*+|\.\d++)(?:[eE][-+]?\d++)?"
# Labels that the parser refuses count too, so that it can say what is wrong with them.
_LABELS = rb"(?:%s(?:[,:]%s)*+|(?i:nan))" % (_NUMBER, _NUMBER)
_FIRST_ROW = re.compile(rb"(?:\s|#[^\r\n]*+)*+%s[\s#]" % _LABELS)
_ROW_WITH_ENTRY = re.compile(
    rb"(?<![^\r\n])[ \t]*+%s[ \t]++(?:qid|-?\d++):%s(?![^\s#])" % (_LABELS, _NUMBER)
)
_TOKEN = re.compile(rb"[^ \t\r\n]{0,80}")
# In the order of Fault in ext/libsvm.pyx.
_COMPLAINTS = (
    "",
    "is not a label. A LIBSVM line starts with one number: several labels, none, or "
    "label:weight are not supported. If this is another format, set `format`.",
    "is not an entry such as 3:0.5, with an index from 0 and a number. If the file is not "
    "LIBSVM, set `format`.",
    "repeats an index of its line.",
    f"has too high an index. {WIDTH_LIMIT}",
)


class Block(NamedTuple):
    """Consecutive rows of a file."""

    lines: NDArray[np.int64]
    labels: NDArray[np.float64]
    # -1 where a row has none.
    qids: NDArray[np.int64]
    entries: SparseRows


def looks_like_libsvm(head: bytes) -> bool:
    """Whether the first row starts with a label, and some row goes on with `index:value`."""
    head = head.removeprefix(codecs.BOM_UTF8)
    return b":" in head and bool(_FIRST_ROW.match(head) and _ROW_WITH_ENTRY.search(head))


class BlockParser:
    """Parses the pieces of one file in order, and counts their lines."""

    def __init__(self, name: str, limits: Limits) -> None:
        self._name = name
        self._limits = limits
        self._seen = np.zeros(MAX_WIDTH, np.uint8)
        self.line = 1

    def blocks(self, text: bytes) -> Iterator[Block]:
        """The rows of a piece that ends in a line break, in blocks that are never empty."""
        offset = len(codecs.BOM_UTF8) if text.startswith(codecs.BOM_UTF8) and self.line == 1 else 0
        while offset < len(text):
            block, offset = self._parse(text, offset)
            if len(block.lines):
                yield block

    def _parse(self, text: bytes, offset: int) -> tuple[Block, int]:
        most_rows = min(self._limits.rows, (len(text) - offset) // _SHORTEST_ROW + 1)
        most_entries = (len(text) - offset) // SHORTEST_ENTRY + 1
        lines, qids = np.empty(most_rows, np.int64), np.empty(most_rows, np.int64)
        labels, starts = np.empty(most_rows), np.empty(most_rows + 1, np.int64)
        columns, values = np.empty(most_entries, np.int32), np.empty(most_entries)
        arrays: list[NDArray[Any]] = [lines, labels, qids, starts, columns, values]
        n_rows, offset, self.line, fault = parse_rows(
            text, offset, self.line, self._limits.entries, self._seen, *arrays
        )
        if fault:
            token = _TOKEN.findall(text, offset, offset + 80)[0].decode(errors="replace")
            raise DataError(f"{self._name}, line {self.line}: {token!r} {_COMPLAINTS[fault]}")
        n_entries = int(starts[n_rows])
        sizes = (n_rows, n_rows, n_rows, n_rows + 1, n_entries, n_entries)
        for array, size in zip(arrays, sizes, strict=True):
            # A slice would hold on to the unused room.
            array.resize(size, refcheck=False)
        return Block(lines, labels, qids, SparseRows(starts, columns, values, 0.0)), offset

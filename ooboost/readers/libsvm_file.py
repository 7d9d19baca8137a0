"""Streams a LIBSVM or SVMlight file, after one pass that checks it and finds its width."""

from __future__ import annotations

from collections.abc import Collection, Generator, Iterator

import numpy as np
import pyarrow as pa

from ooboost.errors import DataError
from ooboost.readers.arrays import to_arrow
from ooboost.readers.csv_text import EmptyFileError, TextInput, whole_lines, with_newlines
from ooboost.readers.libsvm_text import SHORTEST_ENTRY, Block, BlockParser
from ooboost.readers.part import MIB, Chunk, line_locator, typed_field
from ooboost.readers.runtime import one_ahead
from ooboost.readers.sparse_part import ENTRY_BYTES, MAX_WIDTH, Limits, SparsePart

LABEL, _QID = "label", "qid"
_LONGEST_LINE = 256 * MIB
_LARGEST_PIECE = 8 * MIB
_SCAN_LIMITS = Limits(1 << 15, 1 << 15)
# What a decompressor may hold, which is most for zstd's usual window and bzip2's blocks.
_DECOMPRESSOR_BYTES = 12 * MIB


class LibsvmPart(SparsePart):
    """One file."""

    def __init__(self, text: TextInput) -> None:
        self._text = text
        self.name, self.size, self.dtype = text.name, text.size, np.dtype(np.float64)
        head = text.head()
        self._ends_lines_with_return = b"\n" not in head and b"\r" in head[:-1]
        self.n_rows = self.n_entries = self.width = self.longest_row = self._longest_piece = 0
        has_qid = False
        for block, _ in self._blocks(_SCAN_LIMITS):
            entries = block.entries
            self.n_rows += len(block.lines)
            self.n_entries += len(entries.columns)
            self.width = max(self.width, int(entries.columns.max(initial=-1)) + 1)
            self.longest_row = max(self.longest_row, int(np.diff(entries.starts).max()))
            has_qid |= bool(block.qids.max() >= 0)
        if not self.n_rows:
            raise EmptyFileError(self.name)
        # No line is longer than the piece that held it.
        self._longest_line = self._longest_piece
        self.fields = {LABEL: typed_field(pa.float64())}
        if has_qid:
            self.fields[_QID] = typed_field(pa.int64(), optional=True)

    def chunks(self, names: Collection[str], limits: Limits, n_threads: int) -> Iterator[Chunk]:
        overlaps = n_threads > 1 and self.n_entries > limits.entries
        parsed = self._blocks(limits)
        try:
            with one_ahead(parsed, overlaps) as blocks:
                for block, progress in blocks:
                    yield self._chunk(block, names, progress)
        finally:
            parsed.close()

    def memory_needed(self, limits: Limits) -> int:
        # A long line makes a piece longer than was asked for.
        piece = _piece_bytes(limits) + 2 * self._longest_line
        room_for_entries = piece // SHORTEST_ENTRY * ENTRY_BYTES
        # A piece is read, joined to the rest of the last one, and parsed.
        return _DECOMPRESSOR_BYTES + MAX_WIDTH + 4 * piece + room_for_entries

    def _chunk(self, block: Block, names: Collection[str], progress: float | None) -> Chunk:
        if block.entries.columns.max(initial=-1) >= self.width:
            raise DataError(f"{self.name} has changed since it was opened.")
        arrays = {LABEL: to_arrow(block.labels), _QID: to_arrow(block.qids, block.qids >= 0)}
        arrays = {name: arrays[name] for name in names}
        locate = line_locator(self.name, block.lines)
        return Chunk(len(block.lines), arrays, locate, progress, block.entries)

    def _blocks(self, limits: Limits) -> Generator[tuple[Block, float | None]]:
        parser = BlockParser(self.name, limits)
        with self._text.open() as read:
            if self._ends_lines_with_return:
                read = with_newlines(read)
            size = _piece_bytes(limits)
            for text, _ in whole_lines(read, size, _LONGEST_LINE, self.name, lambda: parser.line):
                self._longest_piece = max(self._longest_piece, len(text))
                for block in parser.blocks(text):
                    yield block, self._text.progress()


def _piece_bytes(limits: Limits) -> int:
    return max(1, min(limits.entries * ENTRY_BYTES, _LARGEST_PIECE))

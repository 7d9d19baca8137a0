"""What a Parquet file's footer and page headers say about the cost of decoding a column."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from ooboost.readers.part import MIB

# Writers give up on a dictionary at about this size, and end a page at about the same.
_USUAL_PAGE_BYTES = MIB
# An index into a dictionary of that size takes at most 20 bits.
_INDEX_BYTES = 2.5


def column_chunks(
    footer: pq.FileMetaData, names: Collection[str]
) -> dict[str, list[pq.ColumnChunkMetaData]]:
    """Each named column's chunk in every row group. A nested column has an entry for each leaf."""
    if not names:
        return {}
    schema = footer.schema
    paths = {position: schema.column(position).path for position in range(len(schema))}
    groups = [footer.row_group(index) for index in range(footer.num_row_groups)]
    return {
        path: [group.column(position) for group in groups if group.num_rows]
        for position, path in paths.items()
        if path in names or path.partition(".")[0] in names
    }


def has_small_dictionaries(chunks: Sequence[pq.ColumnChunkMetaData]) -> bool:
    """Whether text can be read as a dictionary, which Arrow grows over a whole row group."""
    return bool(chunks) and all(
        any("DICTIONARY" in encoding for encoding in chunk.encodings)
        and not any("DELTA" in encoding for encoding in chunk.encodings)
        and chunk.total_uncompressed_size <= _USUAL_PAGE_BYTES + _INDEX_BYTES * chunk.num_values
        for chunk in chunks
    )


def decoder_memory(file: pa.NativeFile, chunks: Sequence[pq.ColumnChunkMetaData]) -> int:
    """The bytes that a column's decoder holds: its dictionary, and the page in hand."""
    if not chunks:
        return 0
    chunk = max(chunks, key=lambda each: each.total_uncompressed_size)
    page = _page_bytes(file, chunk.data_page_offset)
    dictionary = 0
    if chunk.has_dictionary_page and chunk.dictionary_page_offset:
        dictionary = _page_bytes(file, chunk.dictionary_page_offset)
    is_text = chunk.physical_type == "BYTE_ARRAY"
    if is_text:
        # Text varies in length, so its first page need not be its largest.
        page = max(page, min(chunk.total_uncompressed_size, _USUAL_PAGE_BYTES))
    # A dictionary of text is held again as offsets, a hash table and levels.
    held = dictionary * (8 if is_text else 1) + max(page, dictionary) + page
    # Buffers grow by being replaced, and allocators round them up.
    return held * 3 // 2


def _page_bytes(file: pa.NativeFile, offset: int) -> int:
    """A page's size once decompressed, which pyarrow does not offer.

    Its header opens with two Thrift integers, the page's type and this size. Each is a tag byte
    and then a zigzag varint.
    """
    size = 0
    for position, byte in enumerate(file.read_at(8, offset)[3:]):
        size |= (byte & 0x7F) << (7 * position)
        if byte < 0x80:
            break
    return size >> 1

from typing import Any

from numpy.typing import NDArray

_Array = NDArray[Any]

def parse_rows(
    text: bytes,
    offset: int,
    line: int,
    max_entries: int,
    seen: _Array,
    lines: _Array,
    labels: _Array,
    qids: _Array,
    starts: _Array,
    columns: _Array,
    values: _Array,
) -> tuple[int, int, int, int]: ...

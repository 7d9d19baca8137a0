from typing import Any

from numpy.typing import NDArray

_Array = NDArray[Any]

LISTED_TILE: int
MOST_TILE_BYTES: int
TILE: Any

def make_routes(
    nodes: _Array, level_sets: _Array, splits: _Array, placements: _Array, bins: Any
) -> tuple[_Array, bytearray]: ...
def probe_sides(
    pages: _Array, chosen: _Array, routes: _Array, order: _Array, spans: _Array
) -> _Array: ...
def count_rows(spans: _Array, nodes: _Array, counts: _Array) -> None: ...

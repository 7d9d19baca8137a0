from typing import Any

from numpy.typing import NDArray

def is_sound_page(
    content: bytes, n_rows: int, capacity: int, tiles: NDArray[Any], n_cells: int
) -> bool: ...

from typing import Any

from numpy.typing import NDArray

_Array = NDArray[Any]

class Binner:
    def __init__(self, placements: _Array, cuts: list[_Array | None]) -> None: ...
    def fill(
        self, columns: list[_Array], n_rows: int, page: _Array, at: int, n_threads: int
    ) -> None: ...

from typing import Any

from numpy.typing import NDArray

_Array = NDArray[Any]

class Binner:
    def __init__(self, placements: _Array, bins: Any, is_sparse: _Array) -> None: ...
    def fill(self, columns: Any, page: _Array, at: int, n_threads: int) -> None: ...
    def list_entries(self, columns: Any, n_threads: int) -> tuple[_Array, _Array]: ...

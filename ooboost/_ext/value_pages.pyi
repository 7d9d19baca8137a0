from typing import Any

from numpy.typing import NDArray

_Array = NDArray[Any]

class ValueGatherer:
    size: int
    def __init__(self, bins: Any, capacity: int) -> None: ...
    def add(self, columns: Any, first_row: int) -> None: ...
    def take(self) -> tuple[_Array, _Array, _Array]: ...

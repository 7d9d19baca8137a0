from typing import Any

from numpy.typing import NDArray

_Array = NDArray[Any]

ENTRY_BYTES: int
INTERVAL_BYTES: int

class Refiner:
    entries: _Array
    def __init__(
        self,
        batch_address: int,
        bins: Any,
        n_listed: _Array,
        n_intervals: int,
        n_entries: int,
        n_threads: int,
    ) -> None: ...
    def start(self) -> None: ...
    def next_intervals(self) -> _Array | None: ...
    def search(self) -> None: ...
    def neighbours(self) -> tuple[_Array, _Array]: ...

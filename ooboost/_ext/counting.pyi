from typing import Any

from numpy.typing import NDArray

class BinCounter:
    counts: NDArray[Any]
    def __init__(self, bins: Any) -> None: ...
    def add(self, columns: Any, n_threads: int) -> None: ...

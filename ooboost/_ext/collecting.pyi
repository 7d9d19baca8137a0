from typing import Any

from numpy.typing import NDArray

_Array = NDArray[Any]

class Collector:
    def __init__(
        self, nodes: _Array, intervals: _Array, entries: _Array, fixed: Any, n_threads: int
    ) -> None: ...
    def add_pages(self, pages: _Array, spans: _Array, rows: Any, planes: Any) -> None: ...

from typing import Any

from numpy.typing import NDArray

from ooboost._ext.summing import Cells

_Array = NDArray[Any]

SCRATCH_BYTES: int

class OrderedSweep:
    def __init__(self, cells: Cells, scratch: _Array) -> None: ...
    def start_tree(self, rows: Any, planes: Any, fixed: Any) -> None: ...
    def add_pages(self, routes: _Array, pages: _Array, spans: _Array) -> None: ...
    def take_squares(self) -> int: ...

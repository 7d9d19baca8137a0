from typing import Any

from numpy.typing import NDArray

_Array = NDArray[Any]

SCRATCH_BYTES: int

class HistogramBuilder:
    def __init__(
        self,
        layout: Any,
        cells: _Array,
        most_nodes: int,
        scratch: _Array,
        order: _Array,
        gradients: _Array,
        n_outputs: int,
    ) -> None: ...
    def start_tree(self, planes: Any, fixed: Any) -> None: ...
    def begin(
        self, routes: _Array, nodes: _Array, histograms: _Array, slots: _Array, overwrite: bool
    ) -> None: ...
    def add_pages(self, pages: _Array, spans: _Array) -> None: ...
    def take_squares(self) -> int: ...
    def finish(self) -> None: ...

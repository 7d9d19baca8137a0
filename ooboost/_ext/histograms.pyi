from typing import Any

from numpy.typing import NDArray

_Array = NDArray[Any]

SCRATCH_BYTES: int

class HistogramBuilder:
    def __init__(
        self,
        placements: _Array,
        tiles: _Array,
        n_cells: int,
        cells: _Array,
        scratch: _Array,
        order: _Array,
        gradients: _Array,
        n_outputs: int,
    ) -> None: ...
    def start_tree(self, output: int, fixed: Any, is_sampled: bool) -> None: ...
    def begin(
        self,
        routes: _Array,
        nodes: _Array,
        histograms: _Array,
        slots: _Array,
        overwrite: bool,
    ) -> None: ...
    def add_pages(self, pages: _Array, spans: _Array) -> None: ...
    def take_squares(self) -> int: ...
    def finish(self) -> None: ...

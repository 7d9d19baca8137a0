from typing import Any

from numpy.typing import NDArray

_Array = NDArray[Any]

class LeafFinder:
    def __init__(
        self,
        routes: _Array,
        values: _Array,
        rows: Any,
        marks: bool,
        scratch: _Array,
    ) -> None: ...
    def add_trees(self, pages: _Array, roots: _Array, outputs: _Array) -> None: ...
    def finish_tree(
        self,
        pages: _Array,
        spans: _Array,
        order: _Array,
        n_applied: int,
        settled: _Array,
        is_sampled: bool,
        output: int,
    ) -> None: ...

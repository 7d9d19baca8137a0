from typing import Any

from numpy.typing import NDArray

_Array = NDArray[Any]

class SplitFinder:
    def __init__(
        self,
        bin_starts: _Array,
        is_categorical: _Array,
        bin_values: _Array,
        histograms: _Array,
        params: Any,
        n_threads: int,
    ) -> None: ...
    def start_tree(self, fixed: Any) -> None: ...
    def leaf_values(self, growth: _Array) -> _Array: ...
    def search(
        self, chosen: _Array, subtracted: _Array, nodes: _Array, growth: _Array, level_sets: _Array
    ) -> None: ...

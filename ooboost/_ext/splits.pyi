from typing import Any

from numpy.typing import NDArray

_Array = NDArray[Any]

class SplitFinder:
    def __init__(self, bins: Any, histograms: _Array, params: Any, n_threads: int) -> None: ...
    def start_tree(self, fixed: Any, noise: float) -> None: ...
    def leaf_values(self, growth: _Array) -> _Array: ...
    def search(
        self,
        chosen: _Array,
        subtracted: _Array,
        nodes: _Array,
        growth: _Array,
        level_sets: _Array,
        is_allowed: _Array | None,
    ) -> None: ...

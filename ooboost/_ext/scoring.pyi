from typing import Any

from numpy.typing import NDArray

_Array = NDArray[Any]

BLOCK_ROWS: int
BLOCK_BYTES_A_FEATURE: int

def can_score(matrix: _Array) -> bool: ...

class Scorer:
    tree_depths: _Array
    def __init__(
        self,
        nodes: _Array,
        level_sets: _Array,
        values: _Array,
        starts: _Array,
        outputs: _Array,
    ) -> None: ...
    def use_lanes(self, plan: Any) -> None: ...
    def score(
        self,
        rows: Any,
        n_features: int,
        margins: _Array | None,
        leaves: _Array | None,
        n_threads: int,
    ) -> None: ...

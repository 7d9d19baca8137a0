from typing import Any

from numpy.typing import NDArray

_Array = NDArray[Any]

BLOCK_ROWS: int

class Explainer:
    means: _Array
    thread_words: int
    def __init__(
        self,
        nodes: _Array,
        level_sets: _Array,
        values: _Array,
        covers: _Array,
        starts: _Array,
        outputs: _Array,
        n_features: int,
    ) -> None: ...
    def explain(self, rows: Any, columns: _Array, results: _Array, n_threads: int) -> None: ...

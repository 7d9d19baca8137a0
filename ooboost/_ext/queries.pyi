from typing import Any

from numpy.typing import NDArray

_Array = NDArray[Any]

class Groups:
    def __init__(self, scores: _Array, labels: _Array, starts: _Array, n_threads: int) -> None: ...
    def ndcg(self, cutoff: int) -> _Array: ...
    def derivatives(self) -> _Array: ...

from typing import Any

from numpy.typing import NDArray

_Array = NDArray[Any]

def replay(nodes: _Array, growth: _Array, best_first: bool, max_splits: int) -> _Array: ...

from typing import Any

from numpy.typing import NDArray

_Array = NDArray[Any]

def compute_gradients(
    recipe: Any,
    sample: Any,
    pages: _Array,
    n_outputs: int,
    margins: _Array,
    labels: _Array,
    weights: _Array | None,
    gradients: _Array,
    n_threads: int,
    parts: _Array | None = None,
    fold: Any = None,
    n_before: int = 0,
) -> _Array: ...

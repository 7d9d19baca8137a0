from typing import Any

from numpy.typing import NDArray

_Array = NDArray[Any]

def count_drawn(pages: _Array, rows: Any, planes: Any, counts: _Array, n_threads: int) -> None: ...
def copy_drawn(
    pages: _Array,
    rows: Any,
    planes: Any,
    tiles: _Array,
    targets: _Array,
    gradients: _Array,
    n_threads: int,
) -> None: ...

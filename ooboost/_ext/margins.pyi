from typing import Any

from numpy.typing import NDArray

_Array = NDArray[Any]

def add_leaf_values(
    pages: _Array,
    spans: _Array,
    routes: _Array,
    leaves: _Array,
    values: _Array,
    order: _Array,
    margins: _Array,
    output: int,
    n_outputs: int,
    scratch: _Array,
) -> None: ...

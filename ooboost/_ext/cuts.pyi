from typing import Any

from numpy.typing import NDArray

_Array = NDArray[Any]

def choose_gaps(
    values: _Array, starts: _Array, n_zeros: _Array, n_bins: _Array
) -> tuple[_Array, _Array, _Array]: ...

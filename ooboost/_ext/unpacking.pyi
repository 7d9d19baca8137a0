from typing import Any

from numpy.typing import NDArray

_Array = NDArray[Any]

def unpack_cells(
    layout: Any, cells: _Array, histograms: _Array, slots: _Array, overwrite: bool, n_threads: int
) -> None: ...

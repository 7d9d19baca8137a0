from typing import Any

from numpy.typing import NDArray

_Array = NDArray[Any]

def index_entries(
    starts: _Array, entries: _Array, owners: _Array, n_owners: int
) -> tuple[_Array, _Array]: ...

from typing import Any

from numpy.typing import NDArray

_Array = NDArray[Any]

def encode(words: _Array, is_valid: _Array, addresses: _Array) -> tuple[_Array, _Array]: ...

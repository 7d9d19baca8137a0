from typing import Any

from numpy.typing import NDArray

_Array = NDArray[Any]

def fill_buckets(
    scores: _Array,
    labels: _Array,
    weights: _Array | None,
    weight_scale: float,
    lows: _Array,
    highs: _Array,
    buckets: _Array,
) -> None: ...

from typing import Any

from numpy.typing import NDArray

_Array = NDArray[Any]

def fill_buckets(
    scores: _Array,
    negatives: _Array,
    positives: _Array,
    scales: _Array,
    lows: _Array,
    highs: _Array,
    buckets: _Array,
) -> None: ...

from typing import Any

from numpy.typing import NDArray

def count_held(page_records: Any, parts: Any, held: int) -> NDArray[Any]: ...
def copy_held(
    page_records: Any,
    counts: Any,
    parts: Any,
    held: int,
    margins: Any,
    labels: Any,
    weights: Any,
    n_outputs: int,
    n_threads: int,
) -> NDArray[Any]: ...

from typing import Any

from numpy.typing import NDArray

_Array = NDArray[Any]

N_DIGITS: int

def add_derivatives(
    block: Any,
    takes_all: bool,
    loss: int,
    setting: float,
    positive_weight: float,
    first_leaves: _Array,
    shifts: _Array,
    digits: _Array,
) -> None: ...
def count_residuals(
    block: Any,
    takes_all: bool,
    weight_scale: float,
    prefixes: _Array,
    known_bits: int,
    next_bits: int,
    cells: _Array,
) -> None: ...
def add_marked(margins: _Array, marks: _Array, values: _Array) -> None: ...

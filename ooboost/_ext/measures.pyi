from fractions import Fraction
from typing import Any

from numpy.typing import NDArray

_Array = NDArray[Any]

def log(x: float) -> float: ...
def logs(values: _Array) -> _Array: ...
def exps(values: _Array) -> _Array: ...
def probabilities(margins: _Array, n_threads: int) -> _Array: ...

class ExactSum:
    def add(self, values: _Array) -> None: ...
    def add_losses(
        self,
        loss: int,
        setting: float,
        margins: _Array,
        labels: _Array,
        weights: _Array | None,
        n_threads: int,
    ) -> None: ...
    @property
    def value(self) -> Fraction: ...

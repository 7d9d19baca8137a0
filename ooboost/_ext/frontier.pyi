from typing import Any

from numpy.typing import NDArray

_Array = NDArray[Any]

class Frontier:
    nodes: _Array
    growth: _Array
    flat_sets: _Array
    level_sets: _Array
    lefts: _Array
    size: int
    def __init__(
        self,
        node_type: Any,
        level_bytes: int,
        n_outputs: int,
        best_first: bool,
        max_depth: int,
        max_splits: int,
        n_slots: int,
        n_builds: int,
    ) -> None: ...
    def restart(self, likely_gain: float, daring: float) -> None: ...
    def ends(self) -> tuple[_Array, int, _Array]: ...
    def weakest_gain(self) -> float: ...
    def compact(
        self, statistics_type: Any, hessian_scale: float
    ) -> tuple[_Array, _Array, _Array, _Array]: ...
    def next_parents(self) -> _Array | None: ...
    def assign_slots(
        self, parents: _Array, sides: _Array | None
    ) -> tuple[_Array, _Array, _Array, _Array]: ...
    def set_rows(self, nodes: _Array, n_rows: _Array) -> None: ...
    def free_spent(self, searched: _Array) -> None: ...

from typing import Any

from numpy.typing import NDArray

_Array = NDArray[Any]

class FeatureChooser:
    def __init__(self, n_features: int, groups: _Array, params: Any) -> None: ...
    def start_tree(self, key: int) -> None: ...
    def choose(
        self, chosen: _Array, nodes: _Array, growth: _Array, useful: _Array | None
    ) -> _Array: ...

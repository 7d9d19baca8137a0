import numpy as np
from numpy.typing import NDArray

def copy_runs(runs: NDArray[np.int64], n_threads: int) -> None: ...

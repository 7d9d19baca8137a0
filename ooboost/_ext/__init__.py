"""The compiled kernels. Their source is in ext/."""

import importlib
import os

# By default an idle OpenMP thread spins for milliseconds. Where another process shares the cores,
# it then starves the very thread that it waits for. The runtime reads this once, as it loads.
if not {"GOMP_SPINCOUNT", "OMP_WAIT_POLICY"} & os.environ.keys():
    os.environ["GOMP_SPINCOUNT"] = "5000"
    try:
        importlib.import_module("ooboost._ext.threads")
    finally:
        del os.environ["GOMP_SPINCOUNT"]

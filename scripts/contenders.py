"""Runs one library on one benchmark case, with parameters that mean the same in each.

Every run starts from the same Parquet file, or for sparse rows the same arrays on disk.
Imports are not timed.
"""

from __future__ import annotations

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow.parquet as pq
import scipy.sparse
from generate import SPARSE_COLUMNS
from numpy.typing import NDArray

LEARNING_RATE, L2, MIN_CHILD_WEIGHT, BINS = 0.1, 1.0, 1.0, 255
# The matrix is the caller's, and takes 400 MB. So the whole process stays within 1 GB.
SPARSE_BUDGET = "500MB"


@dataclass(frozen=True)
class Case:
    path: Path
    n_trees: int
    n_threads: int
    # One of these is 0. A leaf limit means leaf-wise growth.
    depth: int
    leaves: int


class Fit(NamedTuple):
    started: float
    binned: float
    finished: float
    predict: Callable[[Any], NDArray[Any]]


def read_matrix(path: Path) -> tuple[Any, NDArray[Any]]:
    """Column by column, which is the quickest way from Parquet to what the peers take."""
    if path.suffix == ".npz":
        *arrays, labels = np.load(path).values()
        return scipy.sparse.csr_matrix(tuple(arrays), (len(labels), SPARSE_COLUMNS)), labels
    return matrix_of(pq.read_table(path))


def matrix_of(table: Any) -> tuple[Any, NDArray[Any]]:
    matrix = np.empty((table.num_rows, table.num_columns - 1), np.float32, order="F")
    for index, column in enumerate(table.drop_columns("target").columns):
        np.concatenate([each.to_numpy() for each in column.chunks], out=matrix[:, index])
    return matrix, table["target"].to_numpy()


def ooboost_options(case: Case) -> dict[str, Any]:
    return {
        "n_estimators": case.n_trees,
        "learning_rate": LEARNING_RATE,
        "grow_policy": "leafwise" if case.leaves else "depthwise",
        "max_depth": case.depth,
        "max_leaves": case.leaves,
        "max_bins": BINS,
        "reg_lambda": L2,
        "min_child_weight": MIN_CHILD_WEIGHT,
        "n_threads": case.n_threads,
    }


def fit_ooboost(case: Case) -> Fit:
    from ooboost import train

    binned = []

    class Stopwatch(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            if record.getMessage().startswith("Training on"):
                binned.append(time.perf_counter())

    logging.getLogger("ooboost").addHandler(Stopwatch())
    logging.getLogger("ooboost").setLevel(logging.INFO)
    started = time.perf_counter()
    is_sparse = case.path.suffix == ".npz"
    model = train(
        *(read_matrix(case.path) if is_sparse else (case.path, "target")),
        memory=SPARSE_BUDGET if is_sparse else None,
        **ooboost_options(case),
    )
    finished = time.perf_counter()
    if is_sparse:
        return Fit(started, binned[0], finished, model.predict)
    names = model.feature_names
    return Fit(
        started, binned[0], finished, lambda x: model.predict(dict(zip(names, x.T, strict=True)))
    )


def xgboost_params(case: Case) -> dict[str, Any]:
    return {
        "objective": "binary:logistic",
        "tree_method": "hist",
        "eta": LEARNING_RATE,
        "grow_policy": "lossguide" if case.leaves else "depthwise",
        "max_depth": case.depth,
        "max_leaves": case.leaves,
        "max_bin": BINS,
        "lambda": L2,
        "min_child_weight": MIN_CHILD_WEIGHT,
        "nthread": case.n_threads,
    }


def fit_xgboost(case: Case) -> Fit:
    import xgboost

    started = time.perf_counter()
    rows = xgboost.QuantileDMatrix(*read_matrix(case.path), max_bin=BINS, nthread=case.n_threads)
    binned = time.perf_counter()
    model = xgboost.train(xgboost_params(case), rows, case.n_trees)
    return Fit(started, binned, time.perf_counter(), model.inplace_predict)


def fit_lightgbm(case: Case, quantized: bool = False) -> Fit:
    import lightgbm

    params = {
        "objective": "binary",
        "learning_rate": LEARNING_RATE,
        "max_depth": case.depth or -1,
        "num_leaves": case.leaves or 2**case.depth,
        "max_bin": BINS,
        "lambda_l2": L2,
        "min_sum_hessian_in_leaf": MIN_CHILD_WEIGHT,
        "min_data_in_leaf": 1,
        "use_quantized_grad": quantized,
        # Left to choose, it takes a way through sparse rows that is ten times slower.
        "force_row_wise": case.path.suffix == ".npz",
        "num_threads": case.n_threads,
        "verbose": -1,
    }
    started = time.perf_counter()
    rows = lightgbm.Dataset(*read_matrix(case.path), params=params).construct()
    binned = time.perf_counter()
    model = lightgbm.train(params, rows, case.n_trees)
    return Fit(started, binned, time.perf_counter(), model.predict)


def fit_catboost(case: Case) -> Fit:
    import catboost

    started = time.perf_counter()
    rows = catboost.Pool(*read_matrix(case.path), thread_count=case.n_threads)
    rows.quantize(border_count=BINS - 1)
    binned = time.perf_counter()
    # Depth-wise, its own symmetric trees are its fastest. 16 is the deepest that it allows.
    shape = {"grow_policy": "Lossguide", "max_leaves": case.leaves} if case.leaves else {}
    model = catboost.CatBoostClassifier(
        iterations=case.n_trees,
        learning_rate=LEARNING_RATE,
        depth=case.depth or 16,
        l2_leaf_reg=L2,
        bootstrap_type="No",
        random_strength=0,
        leaf_estimation_iterations=1,
        boost_from_average=True,
        thread_count=case.n_threads,
        allow_writing_files=False,
        verbose=False,
        **shape,
    ).fit(rows)
    return Fit(started, binned, time.perf_counter(), lambda x: model.predict_proba(x)[:, 1])


CONTENDERS: dict[str, Callable[[Case], Fit]] = {
    "ooboost": fit_ooboost,
    "xgboost": fit_xgboost,
    "lightgbm": fit_lightgbm,
    "lightgbm-quantized": lambda case: fit_lightgbm(case, quantized=True),
    "catboost": fit_catboost,
}

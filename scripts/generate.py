"""Writes the generated tables that the demo and the benchmarks use."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import click
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from numpy.typing import NDArray

Columns = dict[str, NDArray[Any]]

_CELLS_A_CHUNK = 1 << 25
SPARSE_COLUMNS = 10_000
_CLAIM_LEVELS = (2, 2, 3, 3, 3, 4, 4, 5, 5, 6, 7, 7, 8, 8, 10, 10, 11, 12, 12, 13, 14, 15, 18, 19)
_CLAIM_LEVELS += (20, 23, 26, 28, 60, 104)
_CLAIM_VALUES = (10, 10, 10, 10, 15, 19, 180, 850, 5000, 70000)


def _draw_labels(margins: NDArray[Any], rows: np.random.Generator) -> NDArray[np.int8]:
    return (rows.logistic(size=len(margins)) < margins).astype(np.int8)


def claims(n_rows: int, rows: np.random.Generator) -> Columns:
    """17 two-level columns, 30 of few levels and 10 of many values. Five are 20% missing."""
    form = np.random.default_rng(1)  # The same effects, whichever rows are drawn.
    columns: Columns = {}
    for index in range(17):
        columns[f"flag_{index}"] = (rows.random(n_rows) < form.uniform(0.02, 0.5)).astype(np.int8)
    for index, n_levels in enumerate(_CLAIM_LEVELS):
        shares = form.dirichlet(np.full(n_levels, 2.0))
        columns[f"code_{index}"] = rows.choice(n_levels, n_rows, p=shares).astype(np.int8)
    for index, n_values in enumerate(_CLAIM_VALUES):
        steps = np.floor(rows.beta(2, 3, n_rows) * n_values)
        columns[f"amount_{index}"] = (steps / n_values).astype(np.float32)
    scores = [(each - each.mean()) / (each.std() or 1) for each in columns.values()]
    margins = np.full(n_rows, -3.47)
    for first, second in form.integers(len(scores), size=(20, 2)):
        margins += form.normal(0, 0.12) * np.clip(scores[first], -2, 2)
        margins += form.normal(0, 0.2) * ((scores[first] > 0) & (scores[second] > 0))
    for name in ("code_3", "code_11", "code_20", "amount_6", "amount_8"):
        columns[name] = np.where(rows.random(n_rows) < 0.2, np.nan, columns[name]).astype(
            np.float32
        )
    return {**columns, "target": _draw_labels(margins, rows)}


def _continuous(n_columns: int) -> Callable[[int, np.random.Generator], Columns]:
    def draw(n_rows: int, rows: np.random.Generator) -> Columns:
        """Normal and log-normal columns, with a noisy label from 40 interactions."""
        form = np.random.default_rng(2)
        normal = rows.standard_normal((n_columns, n_rows), np.float32)
        margins = np.zeros(n_rows)
        for first, second in form.integers(n_columns, size=(40, 2)):
            gate = normal[second] > form.normal(0, 0.7)
            margins += form.normal(0, 0.6) * np.tanh(normal[first] + form.normal(0, 0.5)) * gate
        columns = {f"x{i}": np.exp(each) if i % 2 else each for i, each in enumerate(normal)}
        return {**columns, "target": _draw_labels(margins, rows)}

    return draw


def sparse(n_rows: int, rows: np.random.Generator) -> tuple[Any, NDArray[np.int8]]:
    """10,000 columns at 0.5% density: word weights, of which a few hundred move the label."""
    import scipy.sparse

    form = np.random.default_rng(4)
    # The commonest column is in a fifth of the rows, and the rarest in one of four hundred.
    shares = 1 / np.sqrt(np.arange(1, SPARSE_COLUMNS + 1))
    columns = rows.choice(SPARSE_COLUMNS, (n_rows, 50), p=shares / shares.sum()).astype(np.int32)
    values = np.exp(rows.standard_normal(columns.size, np.float32) / 2)
    starts = np.arange(0, columns.size + 1, 50, dtype=np.int32)
    matrix = scipy.sparse.csr_matrix((values, columns.ravel(), starts), (n_rows, SPARSE_COLUMNS))
    matrix.sum_duplicates()
    effects = form.normal(size=SPARSE_COLUMNS) * (form.random(SPARSE_COLUMNS) < 2 * shares)
    margins = matrix @ effects
    return matrix, _draw_labels(margins - np.median(margins), rows)


def _write_sparse(n_rows: int, path: Path, seed: int) -> None:
    """As LIBSVM text, or as the arrays of a CSR matrix if the name ends in .npz."""
    from sklearn.datasets import dump_svmlight_file

    matrix, labels = sparse(n_rows, np.random.default_rng([3, seed]))
    with path.open("wb") as file:
        if path.suffix == ".npz":
            np.savez(file, matrix.data, matrix.indices, matrix.indptr, labels)
        else:
            dump_svmlight_file(matrix, labels, file)


SHAPES = {"claims": claims, "dense": _continuous(28), "wide": _continuous(200)}


def chunks(shape: str, n_rows: int, seed: int, with_id: bool) -> Iterator[pa.Table]:
    rows = np.random.default_rng([3, seed])
    step = _CELLS_A_CHUNK // len(SHAPES[shape](1, rows))
    for start in range(0, n_rows, step):
        size = min(step, n_rows - start)
        ids = {"id": np.arange(start, start + size)} if with_id else {}
        yield pa.table({**ids, **SHAPES[shape](size, rows)})


def write(
    shape: str,
    n_rows: int,
    path: Path,
    seed: int = 0,
    with_id: bool = False,
    one_group: bool = False,
) -> None:
    draft = path.with_name(f".{path.name}")
    path.parent.mkdir(parents=True, exist_ok=True)
    if shape == "sparse":
        _write_sparse(n_rows, draft, seed)
    else:
        _write_table(shape, chunks(shape, n_rows, seed, with_id), draft, one_group)
    draft.replace(path)


def _write_table(shape: str, tables: Iterator[pa.Table], path: Path, one_group: bool) -> None:
    first = pa.concat_tables(tables) if one_group else next(tables)
    is_csv = path.suffix == ".csv"
    with (
        pyarrow.csv.CSVWriter(path, first.schema)
        if is_csv
        else pq.ParquetWriter(path, first.schema, use_dictionary=shape == "claims")
    ) as writer:
        for chunk in itertools.chain([first], tables):
            writer.write_table(chunk, None if is_csv else len(chunk))


@click.command()
@click.argument("shape", type=click.Choice([*SHAPES, "sparse"]))
@click.argument("n_rows", type=click.IntRange(1))
@click.argument("path", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--seed", default=0, help="Another seed draws other rows of the same table.")
@click.option("--with-id", is_flag=True, help="Number the rows in a column named id.")
@click.option("--one-group", is_flag=True, help="Write one Parquet row group, which takes memory.")
def main(**arguments: Any) -> None:
    """Write N_ROWS of SHAPE to PATH, a .parquet or .csv file. The label is named target.

    The sparse shape is written as LIBSVM text, or as arrays to an .npz file.
    """
    write(**arguments)


if __name__ == "__main__":
    main()

"""Names a model's results, and gathers them in an array or streams them to a file."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ooboost.errors import ParameterError
from ooboost.files import replacing
from ooboost.model.ensemble import Ensemble
from ooboost.readers import Source
from ooboost.readers.arrays import text_array
from ooboost.readers.writers import open_writer, output_format, to_arrow

OUTPUTS = ("response", "rate", "margin", "label", "leaf", "contributions")

# Consecutive rows: any columns that are kept, and the results as [column, row].
Stream = Iterable[tuple[Any, NDArray[Any]]]


class Results:
    def __init__(self, ensemble: Ensemble, output: str) -> None:
        self._objective = objective = ensemble.objective
        self._output, self._type = output, np.int32 if output in ("leaf", "label") else float
        if output not in OUTPUTS:
            raise ParameterError(f"output must be one of {', '.join(OUTPUTS)}, not {output!r}.")
        if output == "label" and not objective.classes:
            raise ParameterError("output='label' is for classification, and this is a regression.")
        if output == "rate" and not objective.loss.has_log_link:
            raise ParameterError("output='rate' is for poisson, gamma and tweedie.")
        stems, is_by_class = ["prediction"], output == "margin" and objective.n_outputs > 1
        if output == "leaf":
            stems = [f"leaf_{tree}" for tree in range(len(ensemble.forest))]
        elif output == "contributions":
            stems = [*(f"contribution_{each.name}" for each in ensemble.schema.features), "bias"]
            is_by_class = objective.n_outputs > 1
        elif output == "response":
            is_by_class = objective.has_response_per_class
        endings = [f"_{label}" for label in objective.classes] if is_by_class else [""]
        self.names = [stem + ending for ending in endings for stem in stems]

    def gather(self, stream: Stream, room: int) -> NDArray[Any]:
        """`room` is the rows to expect."""
        objective, output, n_columns = self._objective, self._output, len(self.names)
        dtype: Any = self._type
        if output == "label":
            labels = np.array(objective.classes, object if objective.target.texts else None)
            dtype = labels.dtype
        results, n_rows = np.empty((room, n_columns), dtype), 0
        for _, scores in stream:
            start, n_rows = n_rows, n_rows + scores.shape[1]
            if n_rows > len(results):
                # In place, since a copy would hold the results twice.
                results.resize((n_rows, n_columns), refcheck=False)
            results[start:n_rows] = (labels[scores] if output == "label" else scores).T
        if output == "contributions" and (n_outputs := objective.n_outputs) > 1:
            return results[:n_rows].reshape(n_rows, n_outputs, n_columns // n_outputs)
        return results[:n_rows, 0] if n_columns == 1 and output != "leaf" else results[:n_rows]

    def check_kept(self, keep: str | Sequence[str], source: Source, *taken: str) -> list[str]:
        """The columns to keep, in the source's spelling."""
        keep = list(dict.fromkeys(map(source.resolve, [keep] if isinstance(keep, str) else keep)))
        for name in set(keep) & {*self.names, *taken}:
            raise ParameterError(f"Column {name!r} cannot be kept, as the results have its name.")
        return keep

    def write(self, stream: Stream, target: Path, name: str, schema: pa.Schema) -> int:
        """Returns the row count. `name` is the target as the user wrote it.

        `schema` has the columns that are kept.
        """
        n_rows, names = 0, [*schema.names, *self.names]
        with replacing(target) as draft, open_writer(draft, output_format(name), name) as writer:
            for kept, scores in stream:
                arrays = [*(kept.columns if kept else ()), *self._as_arrow(scores)]
                writer.write(pa.RecordBatch.from_arrays(arrays, names=names))
                n_rows += scores.shape[1]
            if n_rows == 0:
                arrays = self._as_arrow(np.zeros((len(self.names), 0), self._type))
                empty = [pa.nulls(0, each) for each in schema.types]
                writer.write(pa.RecordBatch.from_arrays(empty + arrays, names))
        return n_rows

    def _as_arrow(self, scores: NDArray[Any]) -> list[pa.Array]:
        classes = self._objective.classes
        if self._output != "label":
            return [to_arrow(column) for column in scores]
        if texts := self._objective.target.texts:
            labels = text_array(texts)
        elif isinstance(classes[0], bool):
            labels = to_arrow(np.array(classes, np.int8)).cast(pa.bool_())
        else:
            labels = to_arrow(np.array(classes))
        return [labels.take(to_arrow(scores[0]))]

"""Turns raw rows into the matrix that an export to XGBoost takes."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ooboost.model.exchange.to_xgboost import arrange
from ooboost.readers import Kind
from ooboost.resources import Resources
from ooboost.schema import Schema
from ooboost.store.encoding import Encoder, request_rows
from ooboost.store.roles import Table, fit_request


def encode_rows(table: Table, schema: Schema, resources: Resources) -> NDArray[np.float32]:
    encoder, arrangement = Encoder(schema.features), arrange(schema)
    request = fit_request(
        table.source, request_rows(table, encoder.kinds, Kind.NUMBER), 0, resources
    )
    matrix: Any = np.empty((0, arrangement.width), np.float32)
    for batch in table.source.read(request):
        values = encoder.columns(batch).matrix(np.arange(batch.n_rows), len(schema.features))
        for own, codes in zip(values, arrangement.codes, strict=True):
            if len(codes):
                own[own == own] = codes[own[own == own].astype(np.intp)]
        # In place, since a copy would hold the rows twice.
        matrix.resize((len(matrix) + batch.n_rows, arrangement.width), refcheck=False)
        # XGBoost takes no infinities.
        largest = np.finfo(np.float32).max
        matrix[-batch.n_rows :, arrangement.columns] = values.clip(-largest, largest).T
    return matrix

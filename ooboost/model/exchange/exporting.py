"""Chooses the format of an export, and guards its file."""

from __future__ import annotations

import re
from pathlib import Path

from ooboost.errors import ParameterError
from ooboost.files import PathLike, check_output, replacing
from ooboost.model.ensemble import Ensemble
from ooboost.model.exchange.to_onnx import write_onnx
from ooboost.model.exchange.to_xgboost import write_xgboost
from ooboost.resources import writing_to

_BY_ENDING = {".json": "xgboost", ".onnx": "onnx"}
# Each format has its producer's name near the start.
_OWN_START = re.compile(rb'\{"version":.*"producer":"ooboost"|\x08.\x12\x07ooboost|\Z')


def export(ensemble: Ensemble, path: PathLike, format: str | None, encoded: bool) -> None:
    implied = _BY_ENDING.get(Path(path).suffix.lower())
    chosen = implied if format is None else str(format).lower()
    if chosen not in _BY_ENDING.values():
        given = f"the name {path} implies neither" if format is None else f"not {format!r}"
        raise ParameterError(f"format must be xgboost (.json) or onnx (.onnx), and {given}.")
    if implied not in (None, chosen):
        raise ParameterError(f"{path} is named like a file for {implied}, and not for {chosen}.")
    if encoded and chosen == "onnx":
        raise ParameterError("encoded is for XGBoost. An ONNX graph does its own encoding.")
    target = check_output(path)
    if target.exists():
        with writing_to(target), target.open("rb") as file:
            if not _OWN_START.match(file.read(100)):
                raise ParameterError(
                    f"{path} exists and is no export of ours, so it will not be replaced."
                )
    with replacing(target) as draft, writing_to(target), draft.open("wb") as file:
        if chosen == "onnx":
            write_onnx(ensemble, file)
        else:
            write_xgboost(ensemble, file, encoded)

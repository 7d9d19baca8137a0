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

_WRITERS = {"xgboost": write_xgboost, "onnx": write_onnx}
_BY_ENDING = {".json": "xgboost", ".onnx": "onnx"}
# How XGBoost's own files start, then ours for it, and then any ONNX file.
_MODEL_START = re.compile(rb'\s*\{\s*"(learner"|version":\[)|\x08[\x01-\x20]\x12|$')


def export(ensemble: Ensemble, path: PathLike, format: str | None, ignore_missing: bool) -> None:
    implied = _BY_ENDING.get(Path(path).suffix.lower())
    chosen = implied if format is None else str(format).lower()
    if chosen not in _WRITERS:
        given = f"the name {path} implies neither" if format is None else f"not {format!r}"
        raise ParameterError(f"format must be xgboost (.json) or onnx (.onnx), and {given}.")
    if implied not in (None, chosen):
        raise ParameterError(f"{path} is named like a file for {implied}, and not for {chosen}.")
    target = check_output(path)
    if target.exists():
        with writing_to(target), target.open("rb") as file:
            if not _MODEL_START.match(file.read(100)):
                raise ParameterError(f"{path} exists and is no export, so it will not be replaced.")
    with replacing(target) as draft, writing_to(target), draft.open("wb") as file:
        _WRITERS[chosen](ensemble, file, ignore_missing)

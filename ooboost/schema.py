"""The columns that a store holds and a model reads."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

MAX_CLASSES = 1000

Label = bool | int | float | str
# The values that mean missing, by column. The key "*" stands for every feature.
Missing = Mapping[str, list[float | str]]


@dataclass(frozen=True)
class Feature:
    name: str
    # How its values are read: "number", "boolean", "timestamp", "duration" or "text".
    kind: str
    # A level's code is its position here. None for a numeric feature.
    levels: tuple[str, ...] | None = None


@dataclass(frozen=True)
class Target:
    name: str
    kind: str
    # The distinct labels in sorted order, or None where there are more than MAX_CLASSES.
    # A text label is stored as its position here, and any other label as its value.
    labels: tuple[Label, ...] | None


@dataclass(frozen=True)
class Schema:
    features: tuple[Feature, ...]
    target: Target
    weight: str | None
    missing: Missing
    # The columns of the matrix that was trained on, which only their position tells apart.
    array_width: int | None = None

    def to_json(self) -> dict[str, Any]:
        return {
            # A table can have millions of plain numbers, and for those the name is enough.
            "features": [f.name if f.kind == "number" else vars(f) for f in self.features],
            "target": vars(self.target),
            "weight": self.weight,
            "missing": self.missing,
            "array_width": self.array_width,
        }

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> Schema:
        features = tuple(
            Feature(each, "number")
            if isinstance(each, str)
            else Feature(str(each["name"]), each["kind"], _as_tuple(each["levels"]))
            for each in saved["features"]
        )
        target = saved["target"]
        return cls(
            features,
            Target(str(target["name"]), target["kind"], _as_tuple(target["labels"])),
            saved["weight"],
            dict(saved["missing"]),
            saved["array_width"],
        )


def _as_tuple(values: list[Any] | None) -> tuple[Any, ...] | None:
    return None if values is None else tuple(values)

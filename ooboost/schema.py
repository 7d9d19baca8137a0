"""The columns that a store holds and a model reads."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from ooboost import checks
from ooboost.errors import insist
from ooboost.params import ROLES

MAX_CLASSES = 1000
# Labels times weights must stay well inside float32, which holds the gradients.
LARGEST_LABEL = 1e24
LARGEST_WEIGHT = 1e12
_KINDS = ("number", "boolean", "timestamp", "duration", "text")

Label = bool | int | float | str
# The values that mean missing, by column. The key "*" stands for every feature.
Missing = Mapping[str, list[float | str]]


def label_key(text: str) -> str:
    """As in any other column, true and false match in any letter case."""
    return text.lower() if text.lower() in ("true", "false") else text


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

    @property
    def texts(self) -> tuple[str, ...]:
        """The labels, if they are text."""
        return tuple(map(str, self.labels or ())) if self.kind == "text" else ()


@dataclass(frozen=True)
class Schema:
    features: tuple[Feature, ...]
    target: Target
    weight: str | None
    missing: Missing
    # The columns of the matrix that was trained on, which only their position tells apart.
    array_width: int | None = None
    offset: str | None = None
    exposure: str | None = None
    group: str | None = None
    time: str | None = None

    @property
    def roles(self) -> dict[str, str | None]:
        """The column of each role. One that was given as an array is named "(role)"."""
        return {"target": self.target.name} | {role: getattr(self, role) for role in ROLES[1:]}

    def to_json(self) -> dict[str, Any]:
        return {
            # A table can have millions of plain numbers, and for those the name is enough.
            "features": [f.name if f.kind == "number" else vars(f) for f in self.features],
            "target": vars(self.target),
            **{role: getattr(self, role) for role in ROLES[1:]},
            "missing": self.missing,
            "array_width": self.array_width,
        }

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> Schema:
        """Raises ValueError, or the like, for what `to_json` could not have given."""
        features = tuple(
            Feature(each, "number")
            if isinstance(each, str)
            else Feature(each["name"], each["kind"], _as_tuple(each["levels"]))
            for each in saved["features"]
        )
        target = saved["target"]
        schema = cls(
            features,
            Target(target["name"], target["kind"], _as_tuple(target["labels"])),
            saved["weight"],
            checks.SENTINELS.settle(dict(saved["missing"])),
            saved["array_width"],
            *map(saved.get, ROLES[2:]),
        )
        schema._check()
        return schema

    def _check(self) -> None:
        names = [feature.name for feature in self.features]
        names += [name for name in self.roles.values() if name is not None]
        insist(len(set(names)) == len(names) > 1 and _are_texts(names), "names")
        insist(self.features and isinstance(self.target.name, str), "columns")
        insist(isinstance(self.array_width, int | None), "width")
        for feature in self.features:
            levels = feature.levels or ()
            insist(feature.kind in _KINDS, "kind")
            insist((feature.kind == "text") == (feature.levels is not None), "feature")
            insist(len(set(levels)) == len(levels) < 1 << 16 and _are_texts(levels), "levels")
        kind, labels = self.target.kind, self.target.labels
        insist(kind in _KINDS and (labels or (labels is None and kind != "text")), "target")
        labels = labels or ()
        insist(list(labels) == sorted(set(labels)) and len(labels) <= MAX_CLASSES, "labels")
        if kind == "text":
            insist(_are_texts(labels), "labels")
        else:
            insist(all(abs(each) <= LARGEST_LABEL for each in labels), "labels")  # type: ignore[arg-type]


def _are_texts(values: Iterable[Any]) -> bool:
    return all(isinstance(each, str) for each in values)


def _as_tuple(values: list[Any] | None) -> tuple[Any, ...] | None:
    return None if values is None else tuple(values)

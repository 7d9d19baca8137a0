"""What a model is made of, and its file."""

from __future__ import annotations

import dataclasses
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ooboost._ext import measures
from ooboost.archive import is_archive, reading_archive, write_archive
from ooboost.blocks import Floats
from ooboost.checks import Metric
from ooboost.errors import ParameterError, insist
from ooboost.files import PathLike, check_output
from ooboost.metrics.catalog import choose_metrics
from ooboost.model.dropouts import DROPOUT, NO_DROPOUTS, on_grid, round_weights
from ooboost.model.profile import Profile
from ooboost.model.tree import NODE, STATISTICS, TREE, Forest, pack_level_starts
from ooboost.objectives import Loss, Objective, restate_objective
from ooboost.params import TRAIN_GROUPS, Params, kept_params, settle
from ooboost.resources import MIB, Resources
from ooboost.schema import Schema
from ooboost.store.bins import read_bins

VERSION = 3

_PROFILE_ARRAYS = [f"profile_{name}" for name in Profile._fields]

# By data set, then by metric, one value a round, or None for a round that was not measured.
History = dict[str, dict[str, list[Any]]]


class Origin(NamedTuple):
    """What a row's margins start from."""

    intercept: Floats
    # What DART rounds everything that it adds up to, or else 0.
    grid: float = 0.0

    def margins(self, offsets: Floats | None, exposures: Floats | None) -> Floats:
        """As [output, row], or with a single column where all rows are alike."""
        margins = self.intercept[:, None]
        if offsets is not None:
            margins = margins + offsets
        if exposures is not None:
            margins = margins + measures.logs(exposures)
        return on_grid(margins, self.grid)


@dataclass(frozen=True)
class Ensemble:
    schema: Schema
    objective: Objective
    origin: Origin
    forest: Forest
    # One a round for DART, and otherwise none.
    dropouts: NDArray[Any]
    # The parameters that shape a model. Resources do not, so they are not kept.
    params: Mapping[str, Any]
    history: History
    # "n_estimators", "early_stopping", "callback", "memory", or in a checkpoint "interruption".
    stopped_by: str
    profile: Profile | None

    @property
    def additive(self) -> Forest:
        """The trees as they are added to margins."""
        return self.forest.rounded(self.origin.grid) if self.origin.grid else self.forest

    def metrics(self, asked: Sequence[Metric], has_groups: bool) -> tuple[Metric, ...]:
        """Unasked, those of training."""
        asked = asked or self.params["metrics"]
        return choose_metrics(self.objective, asked, has_groups, self.params["booster"])

    def first_rounds(self, n_rounds: int) -> Ensemble:
        """What training would have given with that many rounds."""
        forest, dropouts = self.forest.rounds(0, n_rounds), self.dropouts[:n_rounds]
        return dataclasses.replace(
            self,
            forest=forest.with_weights(round_weights(dropouts)) if len(dropouts) else forest,
            dropouts=dropouts,
            params={**self.params, "n_estimators": n_rounds},
            history=cut_history(self.history, n_rounds),
            stopped_by="n_estimators",
        )


def cut_history(history: History, n_rounds: int) -> History:
    """With that many values for each metric, which may take some None."""
    return {
        name: {
            metric: values[:n_rounds] + [None] * (n_rounds - len(values))
            for metric, values in by_metric.items()
        }
        for name, by_metric in history.items()
    }


def check_model_output(path: PathLike) -> Path:
    """Only a model or an empty file is replaced, so a slip of the hand cannot destroy data."""
    target = check_output(path)
    if target.exists() and target.stat().st_size and not is_archive(target, "model"):
        raise ParameterError(f"{path} exists and is not a model, so it will not be replaced.")
    return target


def write_ensemble(ensemble: Ensemble, path: PathLike) -> None:
    target = check_model_output(path)
    header = {
        "schema": ensemble.schema.to_json(),
        "objective": ensemble.objective.loss.name,
        "positive": ensemble.objective.positive,
        "grid": ensemble.origin.grid,
        "params": ensemble.params,
        "history": ensemble.history,
        "stopped_by": ensemble.stopped_by,
    }
    arrays = {"intercept": ensemble.origin.intercept, **vars(ensemble.forest)}
    if len(ensemble.dropouts):
        arrays["dropouts"] = ensemble.dropouts
    if ensemble.profile is not None:
        arrays |= dict(zip(_PROFILE_ARRAYS, ensemble.profile, strict=True))
    write_archive(target, "model", VERSION, header, arrays)


def require_room_for(path: PathLike, resources: Resources) -> None:
    """Checking a model's indices, and laying it out for scoring, each take about its size again."""
    own = os.path.expanduser(path)
    # A small one is left to the job's own check, which can name all that the job needs.
    if os.path.isfile(own) and os.path.getsize(own) > 4 * MIB:
        resources.require_memory(3 * os.path.getsize(own), f"load {path}")


def read_ensemble(path: Path) -> Ensemble:
    with reading_archive(path, "model", VERSION) as (header, arrays):
        schema = Schema.from_json(header["schema"])
        insist(header["params"].keys() <= kept_params(Params()).keys(), "parameters")
        params = settle(header["params"], TRAIN_GROUPS, "train")
        ensemble = Ensemble(
            schema,
            restate_objective(Loss[header["objective"]], schema.target, header["positive"], params),
            Origin(arrays["intercept"], float(header.get("grid", 0))),
            Forest(**{field.name: arrays[field.name] for field in dataclasses.fields(Forest)}),
            arrays.get("dropouts", NO_DROPOUTS),
            kept_params(params),
            dict(header["history"]),
            header["stopped_by"],
            Profile(*map(arrays.pop, _PROFILE_ARRAYS)) if _PROFILE_ARRAYS[0] in arrays else None,
        )
        check_ensemble(ensemble, params)
        return ensemble


def check_ensemble(ensemble: Ensemble, params: Params) -> None:
    """Raises ValueError, or the like, for what training could not have given."""
    _check_columns(ensemble)
    _check_records(ensemble)
    _check_forest(ensemble.forest, len(ensemble.schema.features), ensemble.objective.n_outputs)
    _check_booster(ensemble, params)


def _check_columns(ensemble: Ensemble) -> None:
    objective = ensemble.objective
    n_classes = len(objective.classes)
    insist(not objective.loss.has_two_classes or n_classes == 2, "classes")
    insist(objective.loss is not Loss.multiclass or n_classes >= 2, "classes")
    insist(objective.loss.has_classes or objective.loss is Loss.custom or not n_classes, "classes")
    has_two = n_classes == 2 and objective.n_outputs == 1
    insist(objective.positive in ((None, 0, 1) if has_two else (None,)), "class")
    intercept = ensemble.origin.intercept
    insist(intercept.dtype == float and intercept.shape == (objective.n_outputs,), "intercept")
    insist(np.isfinite(intercept).all(), "intercept")


def _check_records(ensemble: Ensemble) -> None:
    insist(isinstance(ensemble.stopped_by, str), "ending")
    for by_metric in ensemble.history.values():
        for values in by_metric.values():
            insist(isinstance(values, list), "history")
            insist(all(each is None or math.isfinite(each) for each in values), "history")
    if (profile := ensemble.profile) is not None:
        bins, counts = read_bins(ensemble.schema.features, *profile[:2]), profile.counts
        insist(counts.dtype == np.int64 and counts.shape == bins.values.shape, "profile")
        insist(counts.min() >= 0 and counts.max() < 1 << 46, "profile")
        insist(np.add.reduceat(counts, bins.starts[:-1]).all(), "profile")


def _check_booster(ensemble: Ensemble, params: Params) -> None:
    """Continuing takes these for granted."""
    booster = params.booster
    forest, dropouts, grid = ensemble.forest, ensemble.dropouts, ensemble.origin.grid
    insist(
        dropouts.dtype == DROPOUT and dropouts.shape == (forest.n_rounds * (booster == "dart"),),
        "dropouts",
    )
    insist(0 < grid < math.inf if booster == "dart" else grid == 0, "grid")
    insist(booster == "dart" or (forest.trees["weight"] == 1).all(), "weights")
    insist(all(np.isfinite(dropouts[name]).all() for name in ("factor", "weight")), "dropouts")
    width = params.tree_width(ensemble.objective.n_outputs)
    insist(forest.values.shape[1] == width, "values")


def _check_forest(forest: Forest, n_features: int, n_outputs: int) -> None:
    """Kernels follow these indices without looking."""
    nodes, values = forest.nodes, forest.values
    for array, dtype in (
        (forest.trees, TREE),
        (nodes, NODE),
        (forest.statistics, STATISTICS),
        (forest.level_sets, np.dtype(np.uint8)),
    ):
        insist(array.dtype == dtype and array.ndim == 1, "array")
    insist(values.dtype == float and values.ndim == 2 and values.flags.c_contiguous, "values")
    insist(len(values) == len(nodes) == len(forest.statistics), "node count")
    starts, outputs = forest.trees["start"], forest.trees["output"]
    insist(starts[0] == 0 and ((starts >= 0) & (starts < len(nodes))).all(), "tree starts")
    sizes = forest.sizes
    insist((sizes > 0).all(), "tree starts")
    insist(((outputs >= 0) & (outputs <= n_outputs - values.shape[1])).all(), "outputs")
    own_index = np.arange(len(nodes)) - np.repeat(starts, sizes)
    left = nodes["left"]
    insist(((left == 0) | (left > own_index) & (left < np.repeat(sizes, sizes) - 1)).all(), "child")
    lefts = (np.arange(len(nodes)) - own_index + left)[left != 0]
    n_parents = np.bincount(np.r_[starts, lefts, lefts + 1], minlength=len(nodes))
    insist((n_parents == 1).all(), "child")
    rounds = forest.trees["round"]
    insist(rounds[0] == 0 and np.isin(np.diff(rounds), (0, 1)).all(), "round numbers")
    insist(values.shape[1] > 0 and np.isfinite(forest.contributions).all(), "values")
    insist(((nodes["feature"] >= 0) & (nodes["feature"] < n_features)).all(), "feature index")
    insist(np.isin(nodes["missing_left"], (0, 1)).all(), "missing direction")
    packed = nodes.copy()
    pack_level_starts(packed)
    insist((packed["levels_start"] == nodes["levels_start"]).all(), "level sets")
    insist(nodes["level_bytes"].min() >= 0 and nodes["level_bytes"].max() <= 1 << 13, "level sets")
    insist(2 * nodes["level_bytes"].sum(dtype=np.int64) == len(forest.level_sets), "level sets")

"""Describes a table, a store or a model, column by column."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from ooboost.blocks import Floats
from ooboost.boosting.plan import Demands
from ooboost.boosting.trials import TRIAL
from ooboost.display import clipped, printable, spell_out
from ooboost.errors import DataError
from ooboost.inspection.reports import ColumnSummary, Needs, Summary
from ooboost.inspection.scanning import count_store, survey_table
from ooboost.model.ensemble import Ensemble
from ooboost.model.importance import by_splits, ranked
from ooboost.objectives import Objective, choose_objective
from ooboost.params import Params, kept_params
from ooboost.readers import Kind
from ooboost.resources import Resources, format_size
from ooboost.schema import Feature, Schema, Target
from ooboost.store.bins import Bins
from ooboost.store.packing import pack_layout, planned_segment, with_planned_values
from ooboost.store.roles import Table
from ooboost.store.row_state import Footprint
from ooboost.store.store import Segment, Store

_LABELS_SHOWN = _LEADERS_SHOWN = 5


def summarize_table(table: Table, params: Params, resources: Resources) -> Summary:
    scan = survey_table(table, params, resources)
    found, n_rows = scan.findings, scan.n_rows
    shares, ranges = found.n_missing / n_rows, found.coverage.ranges
    known = {
        each.name: each
        for each in _features(found.features, found.bins, shares, ranges, found.suspects)
    }
    if scan.target is not None:
        choose = functools.partial(choose_objective, scan.target, params)
        known[scan.target.name] = _target(scan.target, choose, scan.n_unlabelled / n_rows)
    columns = [
        known.get(name) or _unsurveyed(name, kind, table)
        for name, kind in table.source.kinds.items()
    ]
    layout = pack_layout(found.bins, found.occupancy)
    segments = [planned_segment(layout, found.occupancy, n_rows)]
    if found.bins.implied is not None:
        segments = [with_planned_values(segments[0], found.bins, found.occupancy, params.max_bins)]
    needs = _needs(found.bins, segments, table.roles, scan.target, params, resources)
    least = max(needs.least_memory, scan.least_memory)
    needs = Needs(needs.store, needs.row_state, least, max(least, needs.ample_memory))
    facts = table.source.describe()
    if len(table.source.files) > 1:
        facts["Files"] = f"{len(table.source.files):,}, the first {table.source.files[0]}"
    return Summary(table.source.name, n_rows, facts, columns, needs)


def summarize_store(store: Store, params: Params, resources: Resources) -> Summary:
    schema, bins = store.schema, store.bins
    needs = _needs(bins, store.segments, schema.roles, schema.target, params, resources)
    shares = count_store(store, resources)[bins.starts[1:] - 1] / store.n_rows
    features = _features(schema.features, bins, shares, store.coverage.ranges, {})
    target = _target(schema.target, lambda: choose_objective(schema.target, params), 0.0)
    facts = {"Made from": ", ".join(store.settings["data"]), "Where": store.settings["where"]}
    facts = {key: fact for key, fact in facts.items() if fact}
    return Summary(
        str(store.path), store.n_rows, facts, [*features, target, *_roles(schema)], needs
    )


def summarize_model(ensemble: Ensemble, name: str) -> Summary:
    schema, forest, profile = ensemble.schema, ensemble.forest, ensemble.profile
    shares: Sequence[float | None] = [None] * len(schema.features)
    if profile is not None:
        bins = Bins(schema.features, profile.cuts, profile.cut_counts)
        shares = (
            profile.counts[bins.starts[1:] - 1] / profile.counts[: bins.counts[0]].sum()
        ).tolist()
    n_splits, gains = by_splits(ensemble, "splits").tolist(), by_splits(ensemble, "gain")
    columns = [
        ColumnSummary(
            *(feature.name, "feature", feature.kind, share),
            n_bins=None if feature.levels is None else len(feature.levels),
            note=f"{gain:.1%} of the gain, in {count:,} split{'s' * (count > 1)}"
            if count
            else "never split on",
        )
        for feature, share, count, gain in zip(
            schema.features, shares, n_splits, gains / (gains.sum() or 1), strict=True
        )
    ]
    columns += [_target(schema.target, lambda: ensemble.objective, 0.0), *_roles(schema)]
    n_rows = int(forest.statistics["n_rows"][forest.trees["start"][-1]])
    if profile is not None:
        n_rows = int(profile.counts[: bins.counts[0]].sum())
    return Summary(name, n_rows, model_facts(ensemble), columns, None)


def model_facts(ensemble: Ensemble) -> dict[str, str]:
    forest, usual, last = ensemble.forest, kept_params(Params()), ensemble.forest.n_rounds
    leaders = itertools.islice(
        ranked(ensemble, by_splits(ensemble, "gain")).items(), _LEADERS_SHOWN
    )
    facts = {
        "Objective": ensemble.objective.loss.name,
        "Trees": f"{len(forest):,}, in {last:,} rounds",
        "Size": f"{(forest.sizes.mean() + 1) / 2:.1f} leaves a tree, at most {forest.depths.max()} "
        f"deep, {format_size(forest.n_bytes)} in all",
        "Parameters": spell_out(
            {k: each for k, each in ensemble.params.items() if each != usual[k]}
        ),
        "Stopped by": ensemble.stopped_by,
        "Most gain": ", ".join(clipped(name) for name, gain in leaders if gain),
    }
    for name, by_metric in ensemble.history.items():
        known = {k: each[last - 1] for k, each in by_metric.items() if len(each) >= last}
        figures = (f"{metric} {value:.6g}" for metric, value in known.items() if value is not None)
        facts["Held out in a trial" if name == TRIAL else f"On {printable(name)}"] = ", ".join(
            figures
        )
    return {key: fact for key, fact in facts.items() if fact}


def _features(
    features: Sequence[Feature],
    bins: Bins,
    missing_shares: Floats,
    ranges: Floats,
    suspects: Mapping[str, str],
) -> Iterator[ColumnSummary]:
    facts: NDArray[np.float64] = np.column_stack([missing_shares, bins.counts - 1, ranges])
    for feature, (share, n_bins, *extremes) in zip(features, facts.tolist(), strict=True):
        note = "constant" if n_bins == 1 and share == 0 else "all missing" if share == 1 else ""
        lowest, highest = (None if math.isnan(each) else each for each in extremes)
        yield ColumnSummary(
            *(feature.name, "feature", feature.kind, share, int(n_bins), lowest, highest),
            note=suspects.get(feature.name, note),
        )


def _roles(schema: Schema) -> list[ColumnSummary]:
    return [_role(name, role) for role, name in schema.roles.items() if name and role != "target"]


def _role(name: str, role: str) -> ColumnSummary:
    return ColumnSummary(name, role, (Kind.TEXT if role == "group" else Kind.NUMBER).value)


def _target(target: Target, choose: Callable[[], Objective], missing_share: float) -> ColumnSummary:
    try:
        objective = choose()
    except DataError as error:
        note = str(error)
    else:
        note, classes = objective.loss.name, objective.classes
        if classes:
            more = ", ..." * (len(classes) > _LABELS_SHOWN)
            note += ": " + ", ".join(map(str, classes[:_LABELS_SHOWN])) + more
    if missing_share:
        note += "; training needs a `where` that leaves out the rows without a label"
    return ColumnSummary(target.name, "target", target.kind, missing_share, note=note)


def _unsurveyed(name: str, kind: Kind, table: Table) -> ColumnSummary:
    for role in (role for role, own in table.roles.items() if own == name):
        return _role(name, role)
    note = "a feature only when named" if name in table.source.optional else ""
    if kind is Kind.UNSUPPORTED:
        note = "nested or binary, so training needs it dropped"
    return ColumnSummary(name, "unused", kind.value, note=note)


def _needs(
    bins: Bins,
    segments: Sequence[Segment],
    roles: Mapping[str, str | None],
    target: Target | None,
    params: Params,
    resources: Resources,
) -> Needs:
    try:
        n_outputs = choose_objective(target, params).n_outputs if target else 1
    except DataError:
        n_outputs = 1
    footprint = Footprint(
        segments, bool(roles.get("weight")), n_outputs, params.tree_width(n_outputs)
    )
    demands = Demands(bins, [footprint], params, resources.n_threads)
    codes_bytes = sum(segment.codes_bytes + sum(segment.value_sizes) for segment in segments)
    return Needs(
        store=codes_bytes + 8 * max(1, sum(map(bool, roles.values()))) * footprint.n_rows,
        row_state=footprint.total - codes_bytes,
        least_memory=resources.budget_for(demands.least),
        ample_memory=resources.budget_for(demands.ample),
    )

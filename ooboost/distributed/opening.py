"""Deals a job's files to the workers, and agrees on the bins that one process would choose."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping
from itertools import accumulate, pairwise
from operator import methodcaller
from typing import Any, NoReturn

import numpy as np

from ooboost.blocks import GROUPS
from ooboost.boosting.opening import Opener, make_extras
from ooboost.cluster.crew import hiring
from ooboost.distributed.share import Reading, Share
from ooboost.distributed.site import ClusterMargins, ClusterSite, for_workers
from ooboost.errors import DataError, ParameterError
from ooboost.metrics.catalog import uses_groups
from ooboost.objectives import Loss, Objective, named_loss
from ooboost.params import Params
from ooboost.progress import Progress, logger
from ooboost.store.encoding import no_rows
from ooboost.store.ingest import (
    Blueprint,
    Extras,
    request_for,
    settle_blueprint,
    start_surveys,
    take_fingerprints,
)
from ooboost.store.levels import LevelCollector
from ooboost.store.roles import Table, with_late_kinds
from ooboost.store.store import Store


class ClusterOpener(Opener):
    _site: ClusterSite

    def _open_store(self, data: Any) -> NoReturn:
        raise ParameterError(
            "On a cluster, each worker bins its own share, so data must be files and not a store."
        )

    def _begin(self, outline: Any) -> None:
        for name, value in (("tree_method", "exact"), ("device", "cuda")):
            if getattr(self._params, name) == value:
                raise ParameterError(f"A cluster cannot use {name}={value!r}.")
        super()._begin(outline)

    def _bin(self, table: Table, params: Params, valid: Mapping[str, Table]) -> Store:
        for name, each in (("data", table), *(("valid", each) for each in valid.values())):
            if not each.source.files:
                raise ParameterError(
                    f"On a cluster, {name} must be files that the workers can read, and not "
                    f"{each.source.name}."
                )
        crew = self._opened.enter_context(hiring(params, self._resources, Share))
        self._site = site = ClusterSite(crew, self._resources)
        self._ranks = named_loss(params) is Loss.lambdarank or uses_groups(params.metrics)
        extras = make_extras(self._earlier, params, self._resources, None)
        sources = take_fingerprints(table, with_checksums=False)

        def survey() -> tuple[list[Reading], Blueprint]:
            return site.surviving(lambda: self._survey(table, for_workers(params), extras))

        readings, self._blueprint = (
            survey() if extras.precedent else with_late_kinds(table, self._resources, survey)
        )
        steps = [methodcaller("bin_training_rows", each, self._blueprint) for each in readings]
        store = self._add_store(table, steps, sources, "Binning")
        if named_loss(params) is Loss.lambdarank or (self._ranks and not valid):
            _check_borders(store, table)
        return store

    def _bin_like(self, store: Store, table: Table, objective: Objective) -> Store:
        step = functools.partial(methodcaller, "bin_validation_rows", self._site.n_stores)
        steps = [step(each, objective) for each in self._deal(table, for_workers(self._params))]
        own = self._add_store(
            table, steps, take_fingerprints(table, False), "Reading validation rows"
        )
        if self._ranks:
            _check_borders(own, table)
        return own

    def _add_store(self, table: Table, steps: list[Any], sources: list[Any], stage: str) -> Store:
        blueprint = self._blueprint._replace(schema=table.with_roles(self._blueprint.schema))
        with Progress(stage, "rows", None) as progress:
            store = self._site.add_store(steps, blueprint, sources)
            if not store.n_rows:
                raise no_rows(table)
            progress.advance(store.n_rows)
        if self._earlier is not None:
            self._margins.append(ClusterMargins(self._site.crew, store.index))
        return store

    def _deal(self, table: Table, params: Params) -> list[Reading | None]:
        # A cut is unlikely to fall at a query's end.
        shares = table.source.shares(len(self._site.crew), may_split_files=not self._ranks)
        whole = dataclasses.replace(table, data=None)
        return [
            None
            if each is None
            else Reading(dataclasses.replace(whole, source=each), params, self._earlier)
            for each in shares
        ]

    def _survey(
        self, table: Table, params: Params, extras: Extras
    ) -> tuple[list[Reading], Blueprint]:
        """Lets go of the workers that have no rows."""
        crew, request = self._site.crew, request_for(table, params, extras)
        dealt = {at: each for at, each in enumerate(self._deal(table, params)) if each}
        with Progress("Reading", "rows", None) as progress:
            counts = crew.ask_each({at: methodcaller("count_rows", dealt[at]) for at in dealt})
            sizes = {at: count for at, count in zip(dealt, counts, strict=True) if count}
            if not sizes:
                raise no_rows(table)
            n_rows, firsts = sum(counts), accumulate(sizes.values(), initial=0)
            places = zip(sizes, firsts, strict=False)
            crew.ask_each({at: methodcaller("survey", first, n_rows) for at, first in places})
            survey, labels = start_surveys(table, request, params, self._resources, n_rows)
            for at in sizes:
                ((numbers, own_labels),) = crew.ask_each({at: methodcaller("take_summaries")})
                survey.absorb(numbers)
                labels.absorb(own_labels)
            progress.advance(n_rows)
        # Which of too many levels stay depends on their order, so the shares count them in turn.
        crowded = {
            name: LevelCollector()
            for name, each in survey.collectors.items()
            if each.has_overflowed
        }
        for at in sizes if crowded else ():
            (crowded,) = crew.ask_each({at: methodcaller("count_levels", crowded)})
        survey.collectors |= crowded
        if len(sizes) < len(crew):
            logger.warning(
                "Only %d of %d workers have rows. A text file is read by one worker, and for "
                "ranking so is any file.",
                *(len(sizes), len(crew)),
            )
            crew.keep(list(sizes))
        return [dealt[at] for at in sizes], settle_blueprint(table, params, extras, survey, labels)


def _check_borders(store: Store, table: Table) -> None:
    def ends(share: Store) -> tuple[Any, Any]:
        last = share.segments[-1]
        places = ((share.segments[0], 0), (last, last.n_rows - 1))
        first, final = (share.read_numbers(each, GROUPS, row, 1) for each, row in places)
        return first.view(np.uint64).item(), final.view(np.uint64).item()

    if store.schema.group and any(a[1] == b[0] for a, b in pairwise(store.gather(ends))):
        raise DataError(
            f"To rank on a cluster, each group must lie within one file, and in "
            f"{table.source.name} one goes on from a file to the next."
        )

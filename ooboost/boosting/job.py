"""A training job: binned rows and their parameters, which can be boosted many times."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ooboost.boosting.booster import Booster
from ooboost.boosting.checkpoint import Checkpoint, sign_rows
from ooboost.boosting.folds import Folding
from ooboost.boosting.site import Site, sum_store
from ooboost.boosting.starts import Start
from ooboost.growing.constraints import Constraints
from ooboost.objectives import Objective
from ooboost.params import Params
from ooboost.resources import Resources
from ooboost.store.roles import Table
from ooboost.store.store import Store


@dataclasses.dataclass(frozen=True)
class Job:
    store: Store
    valid: Mapping[str, Store]
    objective: Objective
    params: Params
    resources: Resources
    site: Site
    # The parameters that the user or init_model has set. A recipe may choose the others.
    fixed: frozenset[str] = frozenset()
    # None where the rows come from a store.
    table: Table | None = None
    start: Start | None = None
    checkpoint: Checkpoint | None = None
    # What a round's trees take, once a trial has shown that.
    memory_a_round: float = 0

    def booster(self, folding: Folding | None = None, is_trial: bool = False) -> Booster:
        """Folds measure their own rows, and keep no checkpoint."""
        own = dataclasses.replace(self, valid={}, checkpoint=None) if folding else self
        return Booster(own, folding, is_trial)

    def sign_rows(self) -> str:
        sums = self.site.surviving(lambda: next(sum_store(self.store, self.site, [0])))
        return sign_rows(self.store, [], sums, self.params)

    def but(self, **params: Any) -> Job:
        return dataclasses.replace(self, params=dataclasses.replace(self.params, **params))

    def fixing(self, **params: Any) -> Job:
        return dataclasses.replace(self.but(**params), fixed=self.fixed.union(params))

    def with_features(self, kept: NDArray[np.intp]) -> Job:
        """Only those, which must ascend. It has no validation sets."""
        store, own = (
            self.store.with_features(kept),
            Constraints(self.store.schema.features, self.params),
        )
        narrow = self.but(**own.restated(store.feature_names, kept))
        return dataclasses.replace(narrow, store=store, valid={})

    def advised(self, **params: Any) -> Job:
        """With those of the parameters that are not fixed."""
        return self.but(**{name: each for name, each in params.items() if name not in self.fixed})

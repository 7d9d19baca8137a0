"""One model whose margins are the mean of several models'."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Sequence

import numpy as np

from ooboost.model.dropouts import NO_DROPOUTS
from ooboost.model.ensemble import Ensemble, Origin
from ooboost.model.tree import Forest
from ooboost.params import DART_SETTINGS, Params


def average(ensembles: Sequence[Ensemble]) -> Ensemble:
    """They have one schema and equally many rounds. Each new round has that round of each."""
    first, count = ensembles[0], len(ensembles)
    if count == 1:
        return first
    by_round = zip(*(each.additive.split_rounds() for each in ensembles), strict=True)
    forest = Forest.join([list(itertools.chain(*trees)) for trees in by_round])
    np.divide(forest.values, count, out=forest.values)
    params = dict(first.params)
    if params["booster"] == "dart":
        # The weights are in the values now.
        params |= {name: getattr(Params(), name) for name in ("booster", *DART_SETTINGS)}
    origin = Origin(np.mean([each.origin.intercept for each in ensembles], axis=0))
    return dataclasses.replace(
        first, origin=origin, forest=forest, dropouts=NO_DROPOUTS, params=params
    )

"""The library's entry points."""

from __future__ import annotations

from typing import Any

from ooboost.boosting.opening import opening_job
from ooboost.boosting.trials import train_job
from ooboost.boosting.watching import Round
from ooboost.errors import ParameterError
from ooboost.files import PathLike
from ooboost.inspection.subjects import inspect
from ooboost.model.exchange.importing import import_model
from ooboost.model.model import Model, load
from ooboost.params import PREPARE_GROUPS, TRAIN_GROUPS, asks_for_cluster, settle
from ooboost.progress import showing_progress
from ooboost.resources import Resources
from ooboost.store.changes import Changes
from ooboost.store.folder import create_store, is_store, open_store
from ooboost.store.ingest import ingest
from ooboost.store.roles import open_labelled_table
from ooboost.store.store import Store

__all__ = [
    "Changes",
    "Model",
    "Round",
    "Store",
    "import_model",
    "inspect",
    "load",
    "open_store",
    "prepare",
    "train",
]


def prepare(data: Any, path: PathLike, target: Any = None, **options: Any) -> Store:
    """Bins `data` into a store at `path`, to train on as often as you like.

    It takes the Columns, Reading, Bins and Resources parameters. An earlier store is replaced.
    """
    params = settle({"target": target, **options}, PREPARE_GROUPS, "prepare")
    if is_store(data):
        raise ParameterError("That data is a store already. Prepare one from files or a table.")
    resources = Resources(params)
    with showing_progress(params.verbose):
        table = open_labelled_table(data, params)
        return create_store(path, lambda place: ingest(table, params, resources, place))


def train(data: Any, target: Any = None, **options: Any) -> Model:
    """Trains a model on files, a table in memory, or a store.

    docs/parameters.md lists the options.
    """
    opener = None
    if asks_for_cluster(options):
        from ooboost.distributed.opening import ClusterOpener

        opener = ClusterOpener
    with opening_job(data, {"target": target, **options}, TRAIN_GROUPS, "train", opener) as job:
        return Model(train_job(job))

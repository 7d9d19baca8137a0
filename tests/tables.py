"""Seeded tables, and ways to look inside training."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import ooboost
import ooboost.params
from ooboost.boosting import plan
from ooboost.boosting.job import Job
from ooboost.boosting.site import Site
from ooboost.growing import streamed
from ooboost.objectives import choose_objective
from ooboost.params import TRAIN_GROUPS, settle
from ooboost.resources import Resources

ROOT = Path(__file__).parent.parent
REAL_DATA = ROOT.parent / "shared" / "data"
needs_real_data = pytest.mark.skipif(not REAL_DATA.is_dir(), reason="the public tables are absent")

OBJECTIVES = ("squared_error", "binary", "multiclass")
SAMPLING = {"subsample": 0.6, **{f"colsample_by{unit}": 0.8 for unit in ("tree", "level", "node")}}


def mixed_table(n_rows, objective="binary", seed=0):
    """One column of each encoding: shared bytes, whole bytes, two bytes, with and without gaps."""
    random = np.random.default_rng(seed)
    x, gappy = random.normal(size=(2, n_rows))
    shop, colour = random.integers(300, size=n_rows), random.integers(6, size=n_rows)
    flag, count = random.random(n_rows) < 0.3, random.poisson(2, n_rows).astype(np.int16)
    price = np.round(random.lognormal(3, 1, n_rows), 2).astype(np.float32)
    has_gap = random.random(n_rows) < 0.2
    signal = x * flag + np.sin(shop) + colour % 2 + np.where(has_gap, 1, gappy) + count / 4 - 1
    signal += np.log(price + 1) / 3 + random.logistic(size=n_rows) - 1
    labels = {
        "squared_error": signal,
        "binary": (signal > 0.5).astype(np.int8),
        "multiclass": np.array(["low", "mid", "top"])[np.digitize(signal, [-0.5, 1.5])],
    }
    return pa.table(
        {
            "x": x,
            "gappy": pa.array(gappy, mask=has_gap),
            "flag": flag,
            "count": count,
            "price": price,
            "colour": pa.array(np.array(list("rgbcmy"))[colour], mask=random.random(n_rows) < 0.1),
            "shop": np.char.add("shop ", shop.astype(str)),
            "w": random.uniform(0.5, 2, n_rows),
            "y": labels[objective],
        }
    )


def own_loss(labels, margins):
    return np.tanh(margins - labels), 1.0


ALL_OBJECTIVES = (*ooboost.params.OBJECTIVES, "custom")
METHODS = [
    *((booster, each) for booster in ("gbtree", "dart") for each in ALL_OBJECTIVES),
    *(("friedman", each) for each in ALL_OBJECTIVES if each not in ("lambdarank", "custom")),
    *(("forest", each) for each in OBJECTIVES),
    *(("adaboost", each) for each in ("binary", "multiclass")),
]


def job_for(objective, n_rows, seed=0, booster="gbtree"):
    """A mixed table, and the options that use everything that the objective and booster have."""
    kind = {"exponential": "binary"}.get(objective, objective)
    table = mixed_table(n_rows, kind if kind in OBJECTIVES else "squared_error", seed)
    random = np.random.default_rng([seed, 1])
    options = {"target": "y", "weight": "w", "booster": booster}
    options["objective"] = own_loss if objective == "custom" else objective
    options |= {"rate_drop": 0.5} if booster == "dart" else {}
    options |= {"quantile": {"quantile_alpha": 0.8}, "binary": {"scale_pos_weight": 3}}.get(
        objective, {}
    )
    columns, labels = {}, table["y"].to_numpy()
    if objective in ("poisson", "gamma", "tweedie"):
        columns["years"], options["exposure"] = random.uniform(0.1, 2, n_rows), "years"
        means = np.exp(labels / 4) * columns["years"]
        columns["y"] = random.gamma(2, means) if objective == "gamma" else random.poisson(means)
    elif objective == "lambdarank":
        columns["query"], options["group"] = (random.random(n_rows) < 0.05).cumsum(), "query"
        columns["y"] = labels.round().clip(0, 4)
    if objective != "multiclass" and booster not in ("forest", "adaboost"):
        columns["shift"], options["offset"] = random.normal(0, 0.2, n_rows), "shift"
    return pa.table(
        {**dict(zip(table.column_names, table.columns, strict=True)), **columns}
    ), options


def saved_bytes(model, folder):
    model.save(folder / "compared.oob")
    return (folder / "compared.oob").read_bytes()


def stream_from(monkeypatch, n_nodes):
    """Has even small tables streamed, from a tree's first sweep of so many nodes on."""
    monkeypatch.setattr(plan, "suits_streaming", lambda *_: True)
    monkeypatch.setattr(streamed, "LEAST_STREAMED_NODES", n_nodes)


def make_booster(store, **options):
    params = settle(options, TRAIN_GROUPS, "train")
    chosen = choose_objective(store.schema.target, params)
    resources = Resources(params)
    return Job(store, {}, chosen, params, resources, Site(resources)).booster()


def margins_of(shard):
    (margins,) = shard.visit(lambda blocks: [block.margins.T.copy() for block in blocks])
    return np.concatenate(margins)


def splits_of(model):
    nodes = model.ensemble.forest.nodes
    return nodes[nodes["left"] != 0]


def fit_exactly(columns, labels, **options):
    """One unpenalized tree, whose leaves are the means of their labels."""
    settings = {"n_estimators": 1, "learning_rate": 1, "reg_lambda": 0, "max_depth": 0, **options}
    return ooboost.train(columns, np.array(labels, float), objective="squared_error", **settings)

"""Measures how far exported and imported models score from their originals, on real tables.

python scripts/exchange.py ../shared/data
"""

from __future__ import annotations

import argparse
import tempfile
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np
import onnxruntime
import pandas as pd
import xgboost
from real_tables import Rows, load

import ooboost

# Each objective's table, and its names in XGBoost and LightGBM.
OBJECTIVES = {
    "squared_error": ("diamonds", "reg:squarederror", "regression"),
    "absolute_error": ("diamonds", "reg:absoluteerror", "regression_l1"),
    "huber": ("wine_quality", "reg:pseudohubererror", "huber"),
    "quantile": ("diamonds", "reg:quantileerror", "quantile"),
    "poisson": ("fremtpl2_freq", "count:poisson", "poisson"),
    "gamma": ("fremtpl2_sev", "reg:gamma", "gamma"),
    "tweedie": ("fremtpl2_freq", "reg:tweedie", "tweedie"),
    "binary": ("airline_100k", "binary:logistic", "binary"),
    "exponential": ("adult", None, None),
    "multiclass": ("diabetes130", "multi:softprob", "multiclass"),
    "lambdarank": ("lambdarank", "rank:ndcg", "lambdarank"),
}


def with_gaps(rows: Rows, n_rows: int) -> Rows:
    """As float32, with a tenth of the cells missing and at least one categorical column."""
    random = np.random.default_rng(0)
    rows = rows.take(np.sort(random.permutation(len(rows.labels))[:n_rows]))
    frame = rows.frame.astype(dict.fromkeys(rows.frame.select_dtypes("number"), np.float32))
    if not len(frame.select_dtypes("category").columns):
        name = frame.nunique().idxmax()
        frame[name] = pd.cut(frame[name], 40).astype(str).astype("category")
    frame = frame.mask(random.random(frame.shape) < 0.1)
    return rows._replace(frame=frame.rename(columns=lambda name: f"column_{name}"))


def gap(scores: Any, reference: Any) -> float:
    """The largest difference, relative to the score, or to a typical one if both signs occur."""
    if reference.min() <= 0:
        return margin_gap(scores, reference)
    return float(np.max(np.abs(scores - reference) / reference))


def margin_gap(margins: Any, reference: Any) -> float:
    """A margin near 0 has passed through larger sums, so a typical one is the least divisor."""
    sizes = np.abs(reference)
    return float(np.max(np.abs(margins - reference) / np.maximum(sizes, sizes.mean())))


def score_onnx(path: Path, columns: Any) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(str(path), options, ["CPUExecutionProvider"])
    types = {"tensor(float)": np.float32, "tensor(double)": np.float64}
    feeds = {
        each.name: np.asarray(columns[each.name], types[each.type])
        if each.type in types
        else pd.Series(columns[each.name]).astype(object).fillna("").astype(str).to_numpy(object)
        for each in session.get_inputs()
    }
    return session.run(None, feeds)[0]


def score_xgboost(
    path: Path, model: ooboost.Model, frame: pd.DataFrame, shifts: Any = None, **options: Any
) -> Any:
    own = frame[model.feature_names]
    for name, levels in model.levels.items():
        own = own.assign(**{name: own[name].astype("category").cat.set_categories(levels)})
    matrix = xgboost.DMatrix(own, base_margin=shifts, enable_categorical=True)
    return xgboost.Booster(model_file=path).predict(matrix, **options)


def export_gaps(objective: str, rows: Rows, n_rounds: int, folder: Path) -> dict[str, float]:
    roles = {"exposure": rows.exposures, "group": rows.groups}
    model = ooboost.train(
        rows.frame, rows.labels, objective=objective, n_estimators=n_rounds, **roles
    )
    ours = model.predict(rows.frame, exposure=rows.exposures)
    model.export(folder / "ours.json")
    model.export(folder / "ours.onnx")
    shifts = None if rows.exposures is None else np.log(rows.exposures)
    columns = {**rows.frame, "exposure": rows.exposures}
    scored = (folder / "ours.json", model, rows.frame, shifts)
    margins = model.predict(rows.frame, "margin", exposure=rows.exposures)
    return {
        "to XGBoost": gap(score_xgboost(*scored), ours),
        "to XGBoost, margin": margin_gap(
            score_xgboost(*scored, output_margin=True), model.ensemble.objective.log_odds(margins)
        ),
        "to ONNX": gap(score_onnx(folder / "ours.onnx", columns), ours),
    }


def import_gaps(objective: str, rows: Rows, n_rounds: int, folder: Path) -> dict[str, float]:
    _, in_xgboost, in_lightgbm = OBJECTIVES[objective]
    if in_xgboost is None:
        return {}
    shared = {"num_class": rows.labels.max() + 1} if objective == "multiclass" else {}
    sizes = None if rows.groups is None else pd.Series(rows.groups).value_counts(sort=False).values
    matrix = xgboost.DMatrix(rows.frame, rows.labels, group=sizes, enable_categorical=True)
    own = {"quantile": {"quantile_alpha": 0.8}, "huber": {"huber_slope": 5}}.get(objective, {})
    booster = xgboost.train(
        {"objective": in_xgboost, "eta": 0.1, **shared, **own}, matrix, n_rounds
    )
    booster.save_model(folder / "theirs.json")
    dataset = lightgbm.Dataset(rows.frame, rows.labels, group=sizes)
    other = lightgbm.train({"objective": in_lightgbm, "verbose": -1, **shared}, dataset, n_rounds)
    other.save_model(folder / "theirs.txt")
    first, second = (ooboost.import_model(folder / name) for name in ("theirs.json", "theirs.txt"))
    return {
        "from XGBoost": gap(first.predict(rows.frame), booster.predict(matrix)),
        "from XGBoost, margin": margin_gap(
            first.predict(rows.frame, "margin"), booster.predict(matrix, output_margin=True)
        ),
        "from LightGBM": gap(second.predict(rows.frame), other.predict(rows.frame)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--rounds", type=int, default=200)
    arguments = parser.parse_args()
    columns = ["to XGBoost", "to XGBoost, margin", "to ONNX"]
    columns += ["from XGBoost", "from XGBoost, margin", "from LightGBM"]
    print("| Objective | Table | " + " | ".join(columns) + " |\n" + "|---" * 8 + "|")
    with tempfile.TemporaryDirectory() as folder:
        for objective, (name, *_) in OBJECTIVES.items():
            rows = with_gaps(load(arguments.folder, name)[1], arguments.rows)
            job = (objective, rows, arguments.rounds, Path(folder))
            gaps = export_gaps(*job) | import_gaps(*job)
            cells = (f"{gaps[each]:.1e}" if each in gaps else "" for each in columns)
            print(f"| {objective} | {name} | " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    main()

"""A model's plots on one HTML page, which loads nothing else and runs no script."""

from __future__ import annotations

import dataclasses
import html
import io
import re
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ooboost.display import printable
from ooboost.errors import DataError, ParameterError, import_extra
from ooboost.files import PathLike, check_output, replacing
from ooboost.inspection.summaries import model_facts
from ooboost.metrics.catalog import name_of
from ooboost.model import importance
from ooboost.model.dependence import VARIED_ROWS, dependence_on
from ooboost.model.examples import Examples, draw_examples
from ooboost.model.model import Model, load
from ooboost.params import RESOURCES, settle
from ooboost.plotting import charts
from ooboost.plotting.trees import draw_tree
from ooboost.progress import showing_progress
from ooboost.resources import MIB, Resources, writing_to

_N_BARS, _N_SWARMS, _N_DEPENDENCES, _N_POINTS = 20, 15, 6, 20
_MOST_PERMUTED = 40
# What matplotlib takes to draw them all.
_DRAWING_MEMORY = 48 * MIB
_PAGE = """<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
 content="default-src 'none'; style-src 'unsafe-inline'; img-src data:">
<title>{title}</title>
<style>
body {{ font: 15px/1.5 system-ui, sans-serif; color: #202124; background: white;
  max-width: 1280px; margin: 2em auto; padding: 0 1em; overflow-wrap: anywhere }}
h2 {{ border-top: 1px solid #dadce0; margin: 1.2em 0 0.3em; padding-top: 0.8em }}
th {{ text-align: left; vertical-align: top; padding-right: 2em; white-space: nowrap }}
svg {{ max-width: 100%; height: auto; vertical-align: top }}
</style>
</head>
<body>
<h1>{title}</h1>
{body}
</body>
</html>
"""


def explain(model: Model | PathLike, data: Any, path: PathLike, **options: Any) -> None:
    """Writes a report on the model as one HTML file. It needs matplotlib.

    `data` is best held out, and may be None or lack labels. It takes the Reading and Resources
    parameters, the roles, `n_rows` for the size of the sample, and `label` to pick a class.
    """
    matplotlib = import_extra("matplotlib", "plot")
    import_extra("matplotlib.figure", "plot")
    if not str(path).lower().endswith((".html", ".htm")):
        raise ParameterError(f"A report's name must end in .html, and {path} does not.")
    target, label = check_output(path), options.pop("label", None)
    model = model if isinstance(model, Model) else load(model)
    charts.pick_class(model.ensemble.objective, label)
    examples, is_verbose = None, bool(options.get("verbose"))
    if data is None:
        given = {name: each for name, each in options.items() if each is not None}
        resources = Resources(settle(given, [RESOURCES], "Without data, explain"))
        resources.require_memory(_DRAWING_MEMORY, "draw a report")
    else:
        examples = draw_examples(
            model.scorer, data, options, "explain", charts.RANKED_ROWS, None, beside=_DRAWING_MEMORY
        )
    style = {"svg.fonttype": "none", "svg.hashsalt": "", "text.usetex": False}
    style |= {"text.parse_math": True, "svg.image_inline": True}
    with showing_progress(is_verbose), matplotlib.rc_context(style), warnings.catch_warnings():
        # The browser sets the text, in its own fonts.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        body = "\n".join(_sections(model, examples, label))
    title = html.escape(f"A model of {printable(model.ensemble.schema.target.name)}")
    with replacing(target) as draft, writing_to(path):
        draft.write_text(_PAGE.format(title=title, body=body), encoding="utf-8")


def _sections(model: Model, examples: Examples | None, label: Any) -> Iterator[str]:
    ensemble = model.ensemble
    yield _table(model_facts(ensemble))
    if metrics := dict.fromkeys(each for own in model.history.values() for each in own):
        yield _heading("Training", "Each metric after each round.")
        yield from (
            _svg(charts.draw_curves(model.history, model.n_rounds, m, None)) for m in metrics
        )
    if examples is not None and examples.metrics:
        yield from _quality(examples, label)
    yield _heading("Importance", "Gain is how much a feature's splits lowered the training loss.")
    gains = importance.by_splits(ensemble, "gain")
    shares = importance.ranked(ensemble, gains / (gains.sum() or 1))
    yield _svg(charts.draw_importance(shares, "Share of the gain", _N_BARS, None))
    if examples is not None:
        leaders = np.argsort(-gains, kind="stable")[: np.count_nonzero(gains)]
        if examples.metrics:
            yield from _permutation(examples.fewer(importance.PERMUTED_ROWS), leaders)
        yield from _effects(model, examples.fewer(VARIED_ROWS), leaders, label)
    yield _heading("The first tree", "Each box has its rows in training, and its own value.")
    yield _svg(draw_tree(ensemble, 0, 3, None))


def _quality(examples: Examples, label: Any) -> Iterator[str]:
    yield _heading("Quality", f"On {_rows(examples)}. Rows that were trained on flatter the model.")
    try:
        found = examples.measure(examples.metrics, examples.score("margin"))
    except DataError as error:
        yield f"<p>{html.escape(str(error))}</p>"
    else:
        yield _table({name: f"{value:.6g}" for name, value in found.items()})
    yield _svg(charts.draw_lift(examples, label, None))
    if charts.has_lorenz_curve(examples):
        yield _svg(charts.draw_lorenz(examples, label, None))


def _permutation(examples: Examples, leaders: Any) -> Iterator[str]:
    leaders, ensemble = leaders[:_MOST_PERMUTED], examples.scorer.ensemble
    try:
        rises = importance.by_permutation(examples, leaders)
    except DataError as error:
        yield f"<p>There is no importance by permutation. {html.escape(str(error))}</p>"
        return
    names = {ensemble.schema.features[at].name for at in leaders}
    found = {
        name: rise for name, rise in importance.ranked(ensemble, rises).items() if name in names
    }
    if found:
        title = f"Worsening of {name_of(examples.metrics[-1])} when shuffled"
        yield _svg(charts.draw_importance(found, title, _N_BARS, None))


def _effects(model: Model, examples: Examples, leaders: Any, label: Any) -> Iterator[str]:
    yield _heading("Contributions", f"How each feature moves the margin of {_rows(examples)}.")
    yield _svg(charts.draw_contributions(examples, label, _N_SWARMS, None))
    yield _heading(
        "Partial dependence", "The mean over those rows, as one feature is set and the rest stay."
    )
    own, of_class = charts.pick_class(model.ensemble.objective, label)
    of_class *= model.ensemble.objective.n_outputs > 1
    output = "rate" if model.ensemble.schema.exposure else "response"
    for at in leaders[:_N_DEPENDENCES].tolist():
        found = dependence_on(examples, at, output, _N_POINTS)
        if model.ensemble.objective.n_outputs > 1:
            found = dataclasses.replace(found, means=found.means[:, own])
        yield _svg(charts.draw_dependence(found, model.classes, output + of_class, None))


def _rows(examples: Examples) -> str:
    if len(examples) == examples.n_source_rows:
        return f"all {len(examples):,} rows"
    return f"a random {len(examples):,} of {examples.n_source_rows:,} rows"


def _heading(title: str, note: str) -> str:
    return f"<h2>{title}</h2>\n<p>{note}</p>"


def _table(facts: Mapping[str, str]) -> str:
    rows = (
        f"<tr><th>{html.escape(name)}</th><td>{html.escape(printable(fact))}</td></tr>"
        for name, fact in facts.items()
    )
    return f"<table>{''.join(rows)}</table>"


def _svg(figure: Any) -> str:
    drawn = io.StringIO()
    figure.savefig(
        drawn, format="svg", dpi=150, metadata=dict.fromkeys(("Date", "Creator", "Format", "Type"))
    )
    return re.sub(r"(?s)\A.*?(?=<svg)", "", drawn.getvalue())

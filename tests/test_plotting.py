"""Plots show the model's own numbers, and a report keeps users' text as text."""

import html.parser
import io

import numpy as np
import pytest

import ooboost
from ooboost import plotting
from tests.tables import job_for, mixed_table

pytestmark = pytest.mark.usefixtures("one_thread")

TABLE = mixed_table(1500)
MODEL = ooboost.train(TABLE, "y", valid=TABLE, n_estimators=10, max_depth=3)


class Page(html.parser.HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.texts = [], [], []
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name.endswith(("href", "src"))]

    def handle_data(self, text):
        self.texts.append(text)


def test_plots_show_the_models_numbers():
    line = plotting.learning_curves(MODEL).axes[0].lines[0]
    assert line.get_ydata().tolist() == MODEL.history["valid"]["logloss"]
    ax = plotting.importance(MODEL, "splits").axes[0]
    bars = zip(ax.get_yticklabels(), ax.patches, strict=True)
    assert {n.get_text(): bar.get_width() for n, bar in bars} == MODEL.feature_importance("splits")
    line = plotting.partial_dependence(MODEL, TABLE, "x").axes[0].lines[0]
    assert np.array_equal(line.get_ydata(), MODEL.partial_dependence(TABLE, "x").means)
    ax = plotting.contributions(MODEL, TABLE, n_features=1).axes[0]
    at = MODEL.feature_names.index(ax.get_yticklabels()[0].get_text())
    dots = np.concatenate([each.get_offsets()[:, 0] for each in ax.collections])
    assert np.array_equal(np.sort(dots), np.sort(MODEL.predict(TABLE, "contributions")[:, at]))
    boxes = plotting.tree(MODEL, 2).axes[0].texts
    assert len(boxes) == len(MODEL.tree_text(2).splitlines())


def test_lift_and_lorenz_curves_agree_with_the_metrics():
    share = np.mean(TABLE["y"])
    bars = [each.get_height() for each in plotting.lift(MODEL, TABLE).axes[0].patches]
    assert np.mean(bars) == pytest.approx(share)
    shares, reached = plotting.lorenz(MODEL, TABLE).axes[0].lines[0].get_data()
    gini = (1 - 2 * np.trapezoid(reached, shares)) / (1 - share)
    assert gini == pytest.approx(MODEL.evaluate(TABLE, "gini")["gini"], abs=0.002)


def test_names_and_levels_stay_text(tmp_path):
    names = ["<script>alert(1)</script>", r"$\frac{a$ & $b$", "_under --> 名前", "tab\there"]
    levels = np.array(["</text><img src=x>", "$x^$", "]]>"])
    codes = np.random.default_rng(0).integers(3, size=(4, 600))
    columns = dict(zip(names, levels[codes], strict=True)) | {
        "<b>y": levels[codes.sum(axis=0) // 3]
    }
    model = ooboost.train(columns, "<b>y", n_estimators=3, valid={"<i>$v$": columns})
    ooboost.explain(model, columns, tmp_path / "report.html")
    page = Page(tmp_path / "report.html")
    assert not {"script", "img", "b", "i"} & set(page.tags)
    assert all(link.startswith(("#", "data:")) for link in page.links)
    assert {*names[:3], repr(names[3]), *levels, "<i>$v$", "A model of <b>y"} <= set(page.texts)
    plotting.importance(ooboost.train({names[1]: codes[0]}, codes[0], n_estimators=1)).savefig(
        io.BytesIO()
    )


@pytest.mark.parametrize(
    ("booster", "objective"), [("gbtree", "poisson"), ("forest", "multiclass"), ("dart", "custom")]
)
def test_a_report_has_what_its_rows_allow(booster, objective, tmp_path):
    table, options = job_for(objective, 400, booster=booster)
    model = ooboost.train(table, **options, features=["x", "colour"], n_estimators=2, max_depth=2)
    rows = {"poisson": table, "multiclass": table.drop_columns("y"), "custom": None}[objective]
    ooboost.explain(model, rows, tmp_path / "report.html")
    texts = Page(tmp_path / "report.html").texts
    assert ("Lorenz curve" in texts) == (objective == "poisson")
    assert ("Partial dependence" in texts) == (rows is not None)
    assert "Share of the gain" in texts


def test_a_report_cannot_take_the_place_of_data(tmp_path):
    with pytest.raises(ooboost.ParameterError, match=r"must end in \.html"):
        ooboost.explain(MODEL, TABLE, tmp_path / "rows.csv")


def test_dates_that_stand_for_never_are_left_off_the_axis():
    days = np.array(["2020-01-01", "2021-01-01", "9999-12-31"] * 9, "datetime64[D]")
    model = ooboost.train({"end": days}, np.arange(27) % 3, n_estimators=2)
    figure = plotting.partial_dependence(model, {"end": days}, "end")
    figure.savefig(io.BytesIO(), format="svg")
    assert len(figure.axes[0].lines[0].get_xdata()) == 2

"""Draws docs/speed.svg from the first table in docs/benchmarks.md."""

from __future__ import annotations

from pathlib import Path

import matplotlib as mpl
from contenders import CONTENDERS
from matplotlib.figure import Figure

DOCS = Path(__file__).parent.parent / "docs"


def read_times() -> dict[str, dict[str, float]]:
    """Milliseconds a tree, by shape and library."""
    times: dict[str, dict[str, float]] = {}
    table = (DOCS / "benchmarks.md").read_text().split("| Shape | Library |")[1].split("\n\n")[0]
    for line in table.splitlines()[2:]:
        shape, library, _, a_tree, *_ = (cell.strip() for cell in line.strip("|").split("|"))
        if library in CONTENDERS:
            times.setdefault(shape, {})[library] = float(a_tree)
    return times


def main() -> None:
    times = read_times()
    mpl.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9})
    figure = Figure(figsize=(9, 4), layout="constrained")
    panels = figure.subplots(2, -(-len(times) // 2), sharey=True).ravel()
    for panel, (shape, own) in zip(panels, times.items(), strict=False):
        colours = ["#d95f02" if name == "ooboost" else "#9aa5b1" for name in own]
        panel.bar_label(panel.barh(list(own), list(own.values()), color=colours), fmt=" {:,.0f}")
        panel.set(title=shape, xticks=[], xlim=(0, 1.25 * max(own.values())))
        panel.spines[["top", "right", "bottom"]].set_visible(False)
    panels[0].invert_yaxis()
    figure.suptitle("Milliseconds a tree on 2 cores (shorter is faster)")
    figure.savefig(DOCS / "speed.svg", metadata={"Date": None})


if __name__ == "__main__":
    main()

"""What all plots share."""

from __future__ import annotations

from typing import Any

from ooboost.display import clipped
from ooboost.errors import import_extra

BLUE, ORANGE, GREY = "#2a6fb0", "#d9730d", "#9aa0a6"


def open_axes(ax: Any, height: float = 3.6, width: float = 6.4) -> Any:
    """A new figure is not one of pyplot's, so it needs no screen and no closing."""
    if ax is None:
        figures = import_extra("matplotlib.figure", "plot")
        ax = figures.Figure((width, height), layout="constrained").add_subplot()
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def as_text(value: Any, width: int = 32) -> str:
    """Between two dollar signs, matplotlib would see a formula."""
    return clipped(str(value), width).replace("$", r"\$")

"""Draws a tree from left to right, so that long conditions have room."""

from __future__ import annotations

import textwrap
from typing import Any

from ooboost.errors import ParameterError
from ooboost.model.descriptions import Line, spell_leaf, spell_rows, tree_title, walk_tree
from ooboost.model.ensemble import Ensemble
from ooboost.plotting.canvas import BLUE, GREY, as_text, open_axes

_MOST_DEPTH = 7
_LINE_WIDTH = 34


def draw_tree(ensemble: Ensemble, index: int, depth: int, ax: Any) -> Any:
    if depth not in range(1, _MOST_DEPTH + 1):
        raise ParameterError(f"depth must be from 1 to {_MOST_DEPTH}, not {depth!r}.")
    lines = [line for line in walk_tree(ensemble, index, 3) if line.depth <= depth]
    n_columns = 1 + max(line.depth for line in lines)
    ax = open_axes(ax, 0.8 + 0.62 * (len(lines) + 1) / 2, 0.4 + 2.5 * n_columns)
    # Going backwards, a node's children are the last two that have been placed.
    placed, n_ends = list[float](), 0
    for line in reversed(lines):
        if line.is_leaf or line.depth == depth:
            height, n_ends = float(n_ends), n_ends + 1
        else:
            children = [placed.pop(), placed.pop()]
            height, middle = sum(children) / 2, line.depth + 0.5
            for child in children:
                corners = [line.depth, middle, middle, line.depth + 1]
                ax.plot(corners, [height, height, child, child], color=GREY, linewidth=0.8)
        placed.append(height)
        box = {
            "boxstyle": "round",
            "facecolor": "white",
            "edgecolor": BLUE if line.is_leaf else GREY,
        }
        ax.text(line.depth, height, _caption(line), ha="center", va="center", size=8, bbox=box)
    ax.set(xlim=(-0.5, n_columns - 0.5), ylim=(-0.6, n_ends - 0.4))
    ax.set_title(as_text(tree_title(ensemble, index), 70))
    ax.set_axis_off()
    return ax.figure


def _caption(line: Line) -> str:
    condition = textwrap.wrap(line.condition, _LINE_WIDTH, max_lines=2, placeholder=" ...")
    parts = [*condition, f"{spell_rows(line)}: {spell_leaf(line)}"]
    return "\n".join(as_text(each, _LINE_WIDTH) for each in parts)

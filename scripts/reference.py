"""Writes docs/parameters.md from the parameter table."""

from __future__ import annotations

from pathlib import Path

from ooboost.params import PREPARE_GROUPS, SCORE_GROUPS, TRAIN_GROUPS, fields_of

_INTRODUCTION = """\
# Parameters

Each parameter is a keyword in Python (`max_depth=8`) and a flag on the command line
(`--max-depth 8`). There, a list is separated by commas or given as repeated flags, and `missing` is
`--missing -1,-2` or `--missing age=999`. A name shared with XGBoost means what it means there.

`scripts/reference.py` makes this page from `ooboost/params.py`.
"""


def page() -> str:
    lines = [_INTRODUCTION]
    for group in TRAIN_GROUPS:
        jobs = ["train"] + ["prepare"] * (group in PREPARE_GROUPS)
        jobs += ["predict", "predict_to", "evaluate"] * (group in SCORE_GROUPS)
        lines += [f"## {group}\n", f"For {', '.join(f'`{job}`' for job in jobs)}.\n"]
        lines += ["| Name | Default | Takes | Meaning |", "|---|---|---|---|"]
        for field in fields_of([group]):
            default = "" if field.default in (None, ()) else f"`{field.default}`"
            takes, meaning = field.metadata["check"].expects, field.metadata["help"]
            lines.append(f"| `{field.name}` | {default} | {takes} | {meaning} |")
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    (Path(__file__).parent.parent / "docs" / "parameters.md").write_text(page())

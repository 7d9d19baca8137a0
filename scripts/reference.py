"""Writes docs/parameters.md from the parameter table."""

from __future__ import annotations

from pathlib import Path

from ooboost import params

_INTRODUCTION = """\
# Parameters

Each parameter is a keyword in Python (`max_depth=8`) and a flag on the command line
(`--max-depth 8`). There, a list is separated by commas or given as repeated flags, and `missing` is
`--missing -1,-2` or `--missing age=999`. A name shared with XGBoost means what it means there.

`scripts/reference.py` makes this page from `ooboost/params.py`.
"""
_JOBS = {
    "train": params.TRAIN_GROUPS,
    "cv": params.CV_GROUPS,
    "tune": params.TUNE_GROUPS,
    "select_features": params.SELECT_GROUPS,
    "prepare": params.PREPARE_GROUPS,
    "predict_to": (*params.SCORE_GROUPS, params.CLUSTER),
    **dict.fromkeys(("predict", "evaluate", "explain"), params.SCORE_GROUPS),
}


def page() -> str:
    lines = [_INTRODUCTION]
    for group in params.ALL_GROUPS:
        jobs = [job for job, groups in _JOBS.items() if group in groups]
        lines += [f"## {group}\n", f"For {', '.join(f'`{job}`' for job in jobs)}.\n"]
        lines += ["| Name | Default | Takes | Meaning |", "|---|---|---|---|"]
        for field in params.fields_of([group]):
            default = "" if field.default in (None, ()) else f"`{field.default}`"
            takes, meaning = field.metadata["check"].expects, field.metadata["help"]
            lines.append(f"| `{field.name}` | {default} | {takes} | {meaning} |")
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    (Path(__file__).parent.parent / "docs" / "parameters.md").write_text(page())

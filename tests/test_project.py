"""The package's layers, and the docs that are made from it or run against it."""

import ast
import subprocess
import sys

import pytest

from scripts import reference
from tests.tables import ROOT

# A module may import its own layer and those below.
LAYERS = [
    {"cli", "__main__"},
    {"__init__", "estimators", "plotting"},
    {"api", "selection"},
    {"inspection"},
    {"distributed"},
    {"boosting"},
    {"growing"},
    {"model"},
    {"cluster", "store"},
    {"readers"},
    {"blocks", "checks", "errors", "files", "metrics", "objectives", "params", "progress"}
    | {
        "archive",
        "display",
        "draws",
        "spellings",
        "groups",
        "resources",
        "schema",
        "signals",
        "_ext",
    },
]
DEPTH = {name: depth for depth, layer in enumerate(LAYERS) for name in layer}


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{each.name}" for each in node.names)
        elif isinstance(node, ast.Import):
            yield from (each.name for each in node.names)


def test_imports_run_one_way_and_never_reach_a_peer():
    for path in (ROOT / "ooboost").rglob("*.py"):
        own = path.relative_to(ROOT / "ooboost").parts[0].removesuffix(".py")
        for name in imports_of(path):
            package, _, rest = name.partition(".")
            assert package not in ("xgboost", "lightgbm", "catboost"), path
            assert package != "sklearn" or own == "estimators", path
            if package == "ooboost":
                assert DEPTH[rest.split(".")[0] or "api"] >= DEPTH[own], f"{path} imports {name}"


@pytest.mark.parametrize(
    ("script", "absent"),
    [
        ("import ooboost.cli", "numpy pyarrow"),
        (
            "import numpy, ooboost; x = numpy.eye(9); m = ooboost.train(x, x[0]); m.predict(x)",
            "pandas polars cupy matplotlib optuna sklearn onnx distributed",
        ),
    ],
)
def test_slow_imports_wait_until_they_are_needed(script, absent):
    script += "; import sys; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True)
    assert not set(absent.split()) & set(loaded.split())


def test_the_parameter_reference_is_current():
    assert (ROOT / "docs" / "parameters.md").read_text() == reference.page()

"""The worked examples, on few rows."""

import numpy as np
import pandas as pd
import porto_seguro
import pricing
import pytest
from click.testing import CliRunner

pytestmark = pytest.mark.usefixtures("one_thread")


def run(command, *arguments):
    result = CliRunner().invoke(command, list(map(str, arguments)), catch_exceptions=False)
    rows = (line.strip("| ").split(" | ") for line in result.output.splitlines() if " | " in line)
    return result.output, {row[0]: row[1:] for row in rows}


def test_the_generated_table_has_porto_seguros_form():
    frame = porto_seguro.generate(50_000)
    counts = [frame.filter(regex=each).shape[1] for each in ("^ps_", "_cat$", "_bin$", "_calc_")]
    assert counts == [57, 14, 17, 20]
    assert 0.033 < frame["target"].mean() < 0.04


def test_porto_seguro_compares_every_model(tmp_path):
    text, table = run(
        porto_seguro.main, "--rows", 20_000, "--folds", 2, "--plot", tmp_path / "c.png"
    )
    assert "are generated" in text
    assert len(table) == 10
    assert float(table["Depth-wise, native splits"][0]) > 0.1
    assert (tmp_path / "c.png").read_bytes().startswith(b"\x89PNG")


def test_pricing_charges_riskier_policies_more(tmp_path):
    random = np.random.default_rng(0)
    policies = pd.DataFrame({"IDpol": np.arange(6000.0), "Exposure": random.uniform(0.1, 1, 6000)})
    policies["BonusMalus"] = random.integers(50, 150, 6000)
    policies["ClaimNb"] = random.poisson(policies["Exposure"] * (policies["BonusMalus"] / 150) ** 2)
    claims = pd.DataFrame({"IDpol": policies["IDpol"].repeat(policies["ClaimNb"])})
    claims["ClaimAmount"] = random.gamma(2, 500, len(claims))
    policies.to_csv(tmp_path / "freq.csv", index=False)
    claims.to_parquet(tmp_path / "sev.parquet")
    _, table = run(pricing.main, tmp_path / "freq.csv", tmp_path / "sev.parquet", "--out", tmp_path)
    assert 700 < float(table["5"][0]) < 1000
    assert 100 < float(table["1"][0]) < 250
    assert len(pd.read_csv(tmp_path / "premiums.csv")) == 1200

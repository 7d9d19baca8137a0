import numpy as np
import polars
import pytest

import ooboost
from tests.tables import job_for, mixed_table


@pytest.mark.parametrize("engine", ["streaming", "in-memory"])
@pytest.mark.parametrize(
    ("objective", "output"),
    [
        *(("poisson", each) for each in ("response", "rate", "leaf")),
        *(("multiclass", each) for each in ("response", "label", "contributions")),
        ("binary", "label"),
    ],
)
def test_a_query_gives_what_predict_to_writes(objective, output, engine, tmp_path):
    table, options = job_for(objective, 700)
    model = ooboost.train(table, n_estimators=2, **options)
    model.predict_to(table, tmp_path / "s.parquet", output=output)
    query = polars.from_arrow(table).lazy().select(model.expression(output))
    found = query.collect(engine=engine)
    assert found.schema == query.collect_schema() == query.head(0).collect(engine=engine).schema
    found = found.unnest("prediction") if found.dtypes[0] == polars.Struct else found
    assert found.equals(polars.read_parquet(tmp_path / "s.parquet"))


def test_scores_can_be_filtered_and_sunk(tmp_path):
    frame = polars.from_arrow(mixed_table(3000))
    model = ooboost.train(frame, "y", n_estimators=4)
    frame.write_parquet(tmp_path / "rows.parquet", row_group_size=500)
    query = polars.scan_parquet(tmp_path / "rows.parquet").filter(polars.col("flag"))
    query = query.with_columns(risk=model.expression(n_rounds=3)).filter(polars.col("risk") > 0.5)
    query.select("risk").sink_parquet(tmp_path / "risky.parquet")
    scores = model.predict(frame.filter("flag"), n_rounds=3)
    found = polars.read_parquet(tmp_path / "risky.parquet")["risk"]
    np.testing.assert_array_equal(found, scores[scores > 0.5])


@pytest.mark.parametrize("options", [{"where": "x > 0"}, {"offset": [1.0]}, {"output": "labels"}])
def test_mistakes_are_found_before_the_query_runs(options):
    with pytest.raises(ooboost.ParameterError):
        ooboost.train(mixed_table(100), "y", n_estimators=1).expression(**options)

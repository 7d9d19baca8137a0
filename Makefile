# Everything is installed into .venv, which the first target that needs it creates.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python
BUILD_INPUTS := pyproject.toml setup.py $(wildcard ext/* ooboost/_ext/*.h)

.PHONY: demo test lint benchmark gpu clean

demo: .venv/built
	$(BIN)/python scripts/generate.py claims 595212 demo/claims.parquet --with-id
	$(BIN)/python scripts/generate.py claims 150000 demo/holdout.csv --with-id --seed 1
	$(BIN)/ooboost train demo/claims.parquet --target target --drop id --memory 512MB \
		--valid demo/holdout.csv --metrics logloss,gini --max-depth 4 --n-estimators 500 \
		--early-stopping-rounds 30 -o demo/claims.oob
	$(BIN)/ooboost predict demo/claims.oob demo/holdout.csv --keep id -o demo/scores.csv
	$(BIN)/ooboost evaluate demo/claims.oob demo/holdout.csv --metrics logloss,auc,gini
	head -n 4 demo/scores.csv

test: .venv/built .venv/test-group
	$(BIN)/python -m pytest -q --numprocesses 2 --dist loadfile

lint: .venv/built .venv/lint-group
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	PATH="$(CURDIR)/$(BIN):$$PATH" cython-lint ext/*.pyx ext/*.pxd
	$(BIN)/mypy

benchmark: .venv/built .venv/benchmark-group
	$(BIN)/python scripts/benchmark.py

gpu: .venv/built .venv/test-group
	$(INSTALL) --editable ".[cuda]"
	$(BIN)/python -m pytest -q tests/growing/cuda
	$(BIN)/python scripts/gpu_speed.py

clean:
	rm -rf .venv .benchmark build demo ooboost.egg-info ooboost/_ext/*.so

.venv/created:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv
	touch $@

.venv/built: .venv/created $(BUILD_INPUTS)
	$(INSTALL) --editable .
	touch $@

.venv/%-group: .venv/created pyproject.toml
	$(INSTALL) --group $*
	touch $@

#!/usr/bin/env bash
# Installs the committed code in fresh environments, in each way that users can, and runs it.
set -euo pipefail
project=$(cd "$(dirname "$0")/.." && pwd)
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
cd "$folder"
unset PYTHONPATH

git clone --quiet "$project" clone
python3 -m venv tools
tools/bin/pip install --quiet build
# The wheel is built from the sdist.
tools/bin/python -m build --outdir dist clone > build.log 2>&1 || { tail -n 40 build.log; exit 1; }
ls -sh dist

for source in dist/*.whl dist/*.tar.gz "git+file://$project"; do
    python3 -m venv --clear fresh
    fresh/bin/pip install --quiet --disable-pip-version-check --no-cache-dir "$source"
    echo "$source: $(fresh/bin/ooboost --version), $(fresh/bin/python clone/scripts/smoke.py)"
done
fresh/bin/pip freeze

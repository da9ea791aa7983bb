#!/bin/sh
# Build the wheel and use it from another folder, where the checkout cannot stand in for what it lacks.
set -eu
python=$1
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT

mkdir "$folder/source"
cp -R pyproject.toml README.md LICENSE w2m_ns method_configs "$folder/source"
"$python" -m pip install --quiet --no-deps --target "$folder/site" "$folder/source"
cp scripts/try_wheel.py "$folder"
stored=$PWD/tests/stored
cd "$folder"
PYTHONPATH=$folder/site XDG_CACHE_HOME=$folder XDG_DATA_HOME=$folder "$python" try_wheel.py "$stored"

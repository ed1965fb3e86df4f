#!/usr/bin/env bash
# Installs the pinned CPU stack on each Python named, in a temporary folder, and trains, stops and resumes there.
set -euo pipefail
cd "$(dirname "$0")/.."
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT

# uv keeps one copy of what the environments share, which is most of torch's CUDA build.
.venv/bin/python -m pip install --quiet --target "$folder/uv" uv
export PATH=$folder/uv/bin:$PATH UV_CACHE_DIR=$folder/cache UV_CONSTRAINT=constraints.txt UV_HTTP_TIMEOUT=300
# uv compiles nothing, so without bytecode every process would compile torch again.
unset PYTHONDONTWRITEBYTECODE

for version in "$@"; do
    python=python$version
    if ! "$python" -c '' 2>/dev/null; then
        micromamba create --yes --quiet --prefix "$folder/$python" --override-channels --channel conda-forge \
            "python=$version"
        python=$folder/$python/bin/python
    fi
    export VIRTUAL_ENV=$folder/$version
    uv venv --quiet --python "$python" "$VIRTUAL_ENV"
    if [[ ${TORCH_INDEX:-} ]]; then uv pip install --quiet --no-deps --index-url "$TORCH_INDEX" torch; fi
    uv pip install --quiet --editable '.[cpu,dev]'
    uv pip install --quiet --no-deps torchrec
    "$VIRTUAL_ENV/bin/pytest" -m slow tests/test_python.py
done

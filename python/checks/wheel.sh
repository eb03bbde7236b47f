#!/usr/bin/env bash
# Builds a manylinux wheel into dist/, then installs it where no compiler is on the path, and runs it.
#
# It needs build, auditwheel, patchelf and uv. The wheel's tag is that of this machine's C library:
# for older systems, run it in one of PyPA's manylinux images.
set -euo pipefail
cd "$(dirname "$0")/../.."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

python -m build --wheel --outdir "$work/built" > "$work/log" || { cat "$work/log"; exit 1; }
# torch has loaded its own libgomp by then, and a second copy would start a second pool of threads.
auditwheel repair --exclude 'libgomp.so.*' --wheel-dir "$work/repaired" "$work"/built/*.whl
mkdir -p dist && cp "$work"/repaired/*.whl dist/
ls -l "$work"/repaired

cd "$work"
uv venv -q
uv pip install -q --python .venv --only-binary :all: "$@" repaired/*.whl
german=$(echo 'Where is the station?' | env -i PATH="$work/.venv/bin" glat-fast translate)
test "$german" = 'Wo ist der Bahnhof?'
env -i PATH="$work/.venv/bin" glat-fast info

#!/usr/bin/env bash
# Installs the lowest versions that pyproject.toml allows, and runs the main jobs on them.
set -euo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

uv venv -q
. .venv/bin/activate
uv pip install -q --resolution lowest-direct "$@" "$root[parquet]"

test "$(echo 'Where is the station?' | glat-fast translate)" = 'Wo ist der Bahnhof?'
printf 'id,text\n1,I have 2 dogs and $3.50.\n' > table.csv
glat-fast translate --one-pass --input table.csv --column text --suffix _de --scores | grep Hunde
echo 'Read *the rules* first.' | glat-fast translate --format markdown | grep '\*.*Regeln\*'
python -c 'import pyarrow as a, pyarrow.parquet as p; p.write_table(a.table({"t": ["Yes."]}), "t.pq")'
glat-fast translate --input t.pq --column t --output out.pq
printf 'one two\teins zwei\nsix five\tsechs fünf\n' > pairs.tsv
glat-fast train --src pairs.tsv --valid-src pairs.tsv --steps 2 --out model
glat-fast evaluate --model model --src pairs.tsv
glat-fast bench ctc_collapse --seconds 0 --no-compile

#!/usr/bin/env bash
# Trains the bundled student further, within 25 minutes of an H100. It has never run on a GPU.
#
#   python/recipes/student_on_a_gpu.sh english.txt valid.en valid.de out/
#   MINUTES=0.1 SENTENCES=200 TOKENS=1000 python/recipes/student_on_a_gpu.sh ...    # a rehearsal on a CPU
#
# The student needs new text more than further steps, so the first minutes go on labelling as much
# as they allow. The encoder stays frozen, for the teacher to share.
set -euo pipefail
recipes=$(dirname "$0") english=$1 out=$4
valid="--valid-src $2 --valid-tgt $3"
mkdir -p "$out"

head -n "${SENTENCES:-3000000}" "$english" > "$out/all.en"
status=0
timeout -s INT 360 glat-fast distill --teacher default --no-split --no-protect \
  --src "$out/all.en" --output "$out/all.de" || status=$?
if [ $status = 124 ]; then  # out of time: keep the lines that are done
  cp "$out/all.de.partial" "$out/all.de"
elif [ $status != 0 ]; then
  exit $status
fi
lines=$(wc -l < "$out/all.de")
python "$recipes/mend_labels.py" <(head -n "$lines" "$out/all.en") <(head -n "$lines" "$out/all.de") "$out/text"

# CTC with glancing for the first two thirds, and then the n-gram losses.
glat-fast train --init default --src "$out/text.en" --tgt "$out/text.de" $valid --loss ngram \
  --bigram-from 0.67 --glance-until 0.67 --lr 0.005 --batch-tokens "${TOKENS:-131072}" \
  --minutes "${MINUTES:-14}" --out "$out/student"
glat-fast lm --model "$out/student" --text "$out/text.de" $valid
python "$recipes/add_teacher.py" default "$out/student"
glat-fast evaluate --model "$out/student" --draft 15 --src "$2" --ref "$3"

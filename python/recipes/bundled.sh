#!/usr/bin/env bash
# Rebuilds the bundled model into ./bundled, in about 15 minutes of an H100. It needs jq.
#
# The current folder must hold ./whole, from whole_student.sh, and the text that
# glat_fast/bundled/README.md credits:
#   news.en, tatoeba.en           one sentence to a line
#   valid.en, valid.de            every twelfth line of newstest2013 and every eighth of WMT22
#   held-out.en                   all of those two, and newstest2014
#   corpora/                      as NLTK distributes it
set -euo pipefail
recipes=$(dirname "$0")

python "$recipes/open_text.py" corpora news.en tatoeba.en open.en
grep -vFxf held-out.en open.en > all.en
glat-fast distill --teacher whole --no-split --no-protect --src all.en --output all.de
python "$recipes/mend_labels.py" all.en all.de text

# It imitates the whole student, then learns the teacher's translations: first by CTC with glancing,
# and from half-way by the n-gram losses.
glat-fast prune --model whole --keep 0.4 --src text.en --tgt text.de \
  --valid-src valid.en --valid-tgt valid.de --steps 4821 --validate-every 1000 \
  --imitate-until 0.04 --glance-until 0.5 --loss ngram --bigram-from 0.5 --out bundled

# These were chosen on valid by broken words and lost meaning too, which `prune` cannot see.
ranking='{"beam": 16, "lm_weight": 0.5, "token_bonus": 5, "unknown_penalty": 15, "word_bonus": -1}'
jq ".ranking = $ranking | .least_coverage = .teacher.least_coverage" bundled/config.json > config.json
mv config.json bundled/

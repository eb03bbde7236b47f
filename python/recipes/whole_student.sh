#!/usr/bin/env bash
# Builds the model that the bundled student is pruned from, into ./whole, in about 13 core-hours of
# a CPU with bf16. It needs jq. bundled.sh goes on from there.
#
# The current folder must hold the text that glat_fast/bundled/README.md credits:
#   news.en, news-references.de   one sentence to a line, of up to 72 tokens
#   tatoeba.en, tatoeba.de        the training pairs
#   valid.en, valid.de            every third line of newstest2013
#   framenet_v17/                 as NLTK distributes it
set -euo pipefail
recipes=$(dirname "$0")

label() {
  glat-fast distill --teacher google-t5/t5-small --beam 1 --no-split --no-protect \
    --src "$1.en" --output "${2:-$1}.de"
}
pair() { echo "--src $1.en --tgt $1.de --weight $2"; }

label news
label valid valid-teacher
python "$recipes/default_text.py" news.en news.de tatoeba.en tatoeba.de text
label text/fragments
python "$recipes/more_text.py" framenet_v17 text/all.en --lines 108672
head -n 80000 text/all.en > text/framenet.en && label text/framenet
tail -n +80001 text/all.en > text/rest.en && label text/rest
python "$recipes/mend_labels.py" text/framenet.en text/framenet.de text/old
python "$recipes/mend_labels.py" text/rest.en text/rest.de text/new

valid="--valid-src valid.en --valid-tgt valid.de"
first="--src text/news.en --tgt text/news.de --src text/everyday.en --tgt text/everyday.de"
usual="$(pair text/news 1) $(pair tatoeba 0.25) $(pair text/fragments 1) $valid"
soap="--optimizer soap --lr 0.005 --batch-tokens 5000"
ngram="$soap --loss ngram --accumulate 2 --validate-every 250"

glat-fast convert --from google-t5/t5-small $first $valid --vocab-size 20400 --steps 2457 --out 1
glat-fast train --init 1 $first $valid --lr 0.005 --seed 2 --steps 910 --out 2
glat-fast train --init 2 $(pair text/news 1) $(pair text/everyday 1) $(pair text/fragments 2) \
  $valid --lr 0.005 --seed 3 --steps 4106 --out 3
glat-fast train --init 3 $usual $soap --upsampling 3 --max-positions 243 --validate-every 400 \
  --seed 4 --steps 2526 --out 4
glat-fast train --init 4 $usual $(pair text/framenet 1) $ngram --seed 5 --steps 1978 --out 5
glat-fast train --init 5 $usual $(pair text/old 1) $(pair text/new 2) $ngram \
  --seed 6 --steps 2508 --out 6

glat-fast train --init 6 $first --src text/old.en --tgt text/old.de --src text/new.en \
  --tgt text/new.de --steps 0 --shortlist 3000 --out whole
glat-fast lm --model whole --text text/news.de --text text/old.de --text text/new.de \
  --text news-references.de --text tatoeba.de --valid-src valid.en --valid-tgt valid-teacher.de
# These were chosen on valid by broken words and lost meaning too, which `lm` cannot see.
ranking='{"beam": 16, "lm_weight": 0.6, "token_bonus": 6, "unknown_penalty": 15, "word_bonus": 0}'
jq ".ranking = $ranking" whole/config.json > config.json && mv config.json whole/
python "$recipes/add_teacher.py" google-t5/t5-small whole
python "$recipes/add_screen.py" whole news.en tatoeba.en

import itertools
import math
import re

import pytest
import torch
from harness import assert_near, ids

from glat_fast import backend, ops

PIECES = ["<blank>", "▁a", "b", "▁ab", "ü.b", "|"]
WORDS = ["ab", "abb", "aü", "b"]
ARPA = r"""\data\
ngram 1=6
ngram 2=1

\1-grams:
-3 <unk>
-99 <s> -0.1
-1 </s>
-0.5 ab -0.2
-0.7 aü
-0.9 b

\2-grams:
-0.1 ab b

\end\
"""


@pytest.fixture(params=["list", "flashlight", "arpa"])
def lexicon(request, tmp_path):
    if request.param == "list":
        return ops.Lexicon(WORDS[::-1], PIECES)
    spelt = "".join(f"{word}\t{' '.join(word)} |\r\n" for word in WORDS)
    (tmp_path / "file").write_text(ARPA if request.param == "arpa" else "\ufeff" + spelt, "utf-8")
    read = ops.Lexicon.from_arpa if request.param == "arpa" else ops.Lexicon.from_file
    return read(tmp_path / "file", PIECES)


@pytest.mark.parametrize("penalty", [2.5, math.inf])
def test_a_beam_that_holds_everything_scores_its_words(each, lexicon, penalty):
    log_prob, totals = torch.randn(1, 4, 6).log_softmax(2), {}
    for path in itertools.product(range(6), repeat=4):
        labelling = tuple(x for x, _ in itertools.groupby(path) if x)
        totals[labelling] = totals.get(labelling, 0) + math.exp(log_prob[0, range(4), path].sum())

    def score(labelling):
        words = re.findall("[abü]+", "".join(PIECES[x] for x in labelling))
        unknown = sum(word not in (*lexicon.words, "a", "bb") for word in words)
        numbers = [lexicon.words.index(x) if x in lexicon.words else 99 for x in words]
        prior = 0.4 * lexicon.lm.score(numbers) if lexicon.lm else 0
        return (
            math.log(totals[labelling]) + prior + 1.5 * len(words) - (unknown and unknown * penalty)
        )

    words = {"lexicon": lexicon, "unknown_penalty": penalty, "word_weight": 0.4, "word_bonus": 1.5}
    known = ids([[1, -100, 2, 2]])
    found = each.ctc_beam_search(
        log_prob, blank=0, pad_id=-1, beam=999, n_best=9, known=known, **words
    )
    best = sorted(totals, key=score, reverse=True)[:9]
    assert [tuple(row[row >= 0].tolist()) for row in found.tokens[0]] == best
    assert_near(found.scores[0], [*map(score, best)])


def test_a_narrow_beam_follows_the_reference(lexicon):
    log_prob, known = torch.randn(8, 30, 6).log_softmax(2), torch.randint(6, (8, 9))
    options = {"blank": 0, "pad_id": -1, "beam": 3, "unknown_penalty": 1, "word_bonus": 0.7}
    with backend("reference"):
        wanted = ops.ctc_beam_search(log_prob, lexicon=lexicon, known=known, **options)
    torch.testing.assert_close(
        ops.ctc_beam_search(log_prob, lexicon=lexicon, known=known, **options), wanted
    )


def test_mistakes():
    with pytest.raises(ValueError, match="white space"):
        ops.Lexicon(["New York"], PIECES)
    with pytest.raises(TypeError, match="words must be"):
        ops.Lexicon("words.txt", PIECES)
    with pytest.raises(ValueError, match="needs a lexicon"):
        ops.ctc_beam_search(torch.zeros(1, 1, 6), blank=0, pad_id=-1, known=ids([[1]]))

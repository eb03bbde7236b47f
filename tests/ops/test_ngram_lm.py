"""The language model, against KenLM and against Kneser-Ney written out plainly."""

import gzip
import math
import random
import re
from collections import Counter

import kenlm
import pytest
import torch

from glat_fast import ops
from glat_fast.errors import UserError
from glat_fast.ops.ngram_lm.tables import FIRST_STATE
from glat_fast.store import ngrams

PIECES = ["<unk>", "▁a", "b", "▁ü", "d", "e", "unlisted"]


def sentences(count, vocab, seed=0):
    rng, odds = random.Random(seed), [1 / (1 + n) for n in range(vocab)]
    return [rng.choices(range(vocab), odds, k=rng.randint(0, 9)) for _ in range(count)]


def arpa(words, order, backoffs=True):
    """Random weights on a text's n-grams."""
    rng, grams = random.Random(1), [{(w,) for w in (*words, "<s>", "</s>")}]
    texts = [["<s>", *(words[i] for i in row), "</s>"] for row in sentences(40, len(words))]
    for n in range(2, order + 1):
        grams.append({tuple(t[i : i + n]) for t in texts for i in range(len(t) - n + 1)})
    lines = ["", "\\data\\", *(f"ngram {n}={len(g)}" for n, g in enumerate(grams, 1))]
    for n, group in enumerate(grams, 1):
        lines += ["", f"\\{n}-grams:"]
        for gram in sorted(group, reverse=True):
            backs_off = n < order and (backoffs or rng.random() < 0.5)
            rest = f"\t{rng.uniform(-1, 0.05):.4f}" * backs_off
            lines.append(f"{rng.uniform(-3, -0.3):.4f}\t{' '.join(gram)}{rest}")
    return "\n".join([*lines, "", "\\end\\", ""])


def kernel_score(lm, row):
    """Through a beam that can write nothing else."""
    path = torch.tensor([[token for word in row for token in (word, 99)] or [99]])[..., None]
    found = ops.ctc_beam_search(path * 0.0, path, blank=99, pad_id=-1, lm=lm, lm_weight=1)
    return found.scores.item()


@pytest.mark.parametrize("order", [2, 3, 5])
@pytest.mark.parametrize(
    ("words", "backoffs", "saved"),
    [
        (PIECES[:6], True, str.encode),
        (PIECES[1:6], False, lambda text: gzip.compress(text.encode())),
        (["no-piece", *PIECES[:5], "nor-this"], False, lambda t: t.replace("\n", "\r\n").encode()),
    ],
)
def test_an_arpa_file_scores_as_in_kenlm(tmp_path, order, words, backoffs, saved):
    (tmp_path / "plain.arpa").write_text(text := arpa(words, order, backoffs), "utf-8")
    (tmp_path / "saved").write_bytes(saved(text))
    theirs = kenlm.Model(str(tmp_path / "plain.arpa"))
    ours = ops.NGramLM.from_arpa(tmp_path / "saved", PIECES)
    for row in sentences(60, len(PIECES), seed=5):
        truth = pytest.approx(math.log(10) * theirs.score(" ".join(PIECES[i] for i in row)), 1e-5)
        assert ours.score(row) == truth and kernel_score(ours, row) == truth


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda text: text[:-200], "line|ends before"),
        (lambda text: "some prose\n", "no .1-grams: section"),
        (lambda text: text.replace("ngram 2=", "ngram 2=1"), "declares"),
        (
            lambda text: text.replace("\\2-grams:\n", "\\2-grams:\nx\tb b\n"),
            "line 17 is not a 2-gram",
        ),
        (lambda text: arpa([f"word{n}" for n in range(50)], 2), "only 0 of its 52 words"),
    ],
)
def test_a_bad_arpa_file_is_refused(tmp_path, change, cause):
    (tmp_path / "lm").write_text(change(arpa(PIECES[:6], 2)), "utf-8")
    with pytest.raises(UserError, match=cause):
        ops.NGramLM.from_arpa(tmp_path / "lm", PIECES)


def test_an_absurd_back_off_and_a_wrong_crc_are_refused(tmp_path):
    text = arpa(PIECES[:6], 2)
    packed = bytearray(gzip.compress((text + "\n" * 100_000).encode()))
    packed[-8] ^= 1
    absurd = re.sub(r"(\s<s>\s)\S+\n", r"\g<1>1e39\n", text, count=1).encode()
    for content, cause in ((packed, "CRC"), (absurd, "is not a 1-gram")):
        (tmp_path / "lm").write_bytes(content)
        with pytest.raises(UserError, match=cause):
            ops.NGramLM.from_arpa(tmp_path / "lm", PIECES)


def plain_kneser_ney(rows, order):
    """P(word | history)."""
    texts = [("<s>", *row, "</s>") for row in rows]
    raw = Counter(
        t[i : i + n] for t in texts for n in range(1, order + 1) for i in range(len(t) - n + 1)
    )
    follows = Counter(gram[1:] for gram in raw)
    counts = {g: n if len(g) == order or g[0] == "<s>" else follows[g] for g, n in raw.items()}
    del counts["<s>",]

    def discount(gram):
        n, k = Counter(c for g, c in counts.items() if len(g) == len(gram)), min(counts[gram], 3)
        return k - (k + 1) * n[1] / (n[1] + 2 * n[2]) * n[k + 1] / n[k]

    taken = {gram: discount(gram) for gram in counts}

    def chance(word, history):
        lower = chance(word, history[1:]) if history else 1 / (1 + sum(len(g) == 1 for g in counts))
        if not (peers := [gram for gram in counts if gram[:-1] == history]):
            return lower
        own = counts.get((*history, word), 0) - taken.get((*history, word), 0)
        return (own + sum(taken[g] for g in peers) * lower) / sum(counts[g] for g in peers)

    return chance


@pytest.mark.parametrize("order", [1, 3])
def test_an_estimate_is_kneser_neys(order):
    rows = sentences(150, 200)
    lm, chance = ops.NGramLM.estimate(rows, order), plain_kneser_ney(rows, order)
    for row in rows[:5] + sentences(15, 220, seed=1):
        text = ("<s>", *row, "</s>")
        steps = [chance(text[i], text[max(0, i - order + 1) : i]) for i in range(1, len(text))]
        assert lm.score(row) == pytest.approx(sum(map(math.log, steps)), 1e-5)


@pytest.mark.parametrize("most", [None, 200, 1])
def test_every_history_sums_to_one_however_pruned(most):
    lm, state = ops.NGramLM.estimate(sentences(300, 12), 4, max_ngrams=most), FIRST_STATE
    assert len(lm) > 1000 if most is None else most / 2 < len(lm) <= max(most, 15)
    for token in [0, 0, 1, 0, 11, 5, 2, 0, 1]:
        chances = [math.exp(lm.tables.step(state, word)[0]) for word in (*range(13), None)]
        assert sum(chances) == pytest.approx(1, 1e-5)
        _, state = lm.tables.step(state, token)


def test_it_is_stored_whole_and_in_less_room_if_rounded():
    exact, row = ops.NGramLM.estimate(sentences(300, 40)), [3, 0, 1, 77, 2]
    small, sizes = ngrams.rounded(exact), []
    for lm in (exact, small):
        stored = ngrams.stored(lm)
        torch.testing.assert_close(ngrams.restored(stored).tables, lm.tables, rtol=0, atol=0)
        sizes.append(sum(x.nbytes for x in stored.values()))
    assert sizes[1] < 0.55 * sizes[0] and small.score(row) == pytest.approx(
        exact.score(row), abs=0.5
    )
    stored["words"][-1] = 30000
    with pytest.raises(ValueError, match="out of range"):
        ngrams.restored(stored)

"""Each search against a plain one, which decodes a sentence at a time with no cache."""

import itertools

import pytest
import torch
from harness import assert_near, ids

from glat_fast import GLAT, GLATConfig, backend
from glat_fast.archs.autoregressive import scoring
from glat_fast.archs.length import MAX_LENGTH_GAP, length_scores, likeliest_lengths
from glat_fast.model.packing import PAD

SOURCES = [[1, 0, 2, 2], [2], [0, 1, 1]]


def network(arch, **fields):
    shape = {"width": 16, "feed_forward": 16, "heads": 2, "encoder_layers": 1, "decoder_layers": 2}
    model = GLAT(GLATConfig(arch=arch, **{"vocab_size": 9, **shape, **fields})).eval()
    for name, weight in model.requires_grad_(False).named_parameters():
        # Strong layers: at their first size, a model with tied embeddings repeats its input.
        weight *= 4 if name.endswith("weight") else 1
    return model


def translated(model, **search):
    source = ids([row + [PAD] * (4 - len(row)) for row in SOURCES])
    tokens, lengths = model.translate(source, **search)
    assert ((tokens != PAD).sum(1) == lengths).all()
    return [row[row != PAD].tolist() for row in tokens]


def log_probs(model, source, inputs=None, length=None):
    """Of each position, given its input word, or else the copied source."""
    context, out = model.encode(ids([source])), model.packing(ids([length or len(inputs)]))
    x = model.copier(context, out) if inputs is None else model.embed(ids([inputs]))
    logits = model.decode(x, out, context) @ model.embedding.T
    return logits[:, : model.vocabulary.size].log_softmax(1)


def mean_log_prob(model, source, words):
    """Each word is scored from its prefix alone, so this cannot see ahead."""
    whole = [model.marker, *words, model.marker]
    steps = range(1, len(whole))
    return sum(log_probs(model, source, whole[:i])[-1, whole[i]] for i in steps) / len(steps)


def likeliest(model, source, count):
    scores = length_scores(model, model.encode(ids([source])))[0]
    return sorted(range(1, 9), key=lambda n: -scores[n - len(source) + MAX_LENGTH_GAP])[:count]


@pytest.mark.parametrize("seed", range(4))
def test_greedy_search_needs_no_cache(seed):
    torch.manual_seed(seed)
    model, wanted = network("at", vocab_size=4), []
    for source in SOURCES:
        words = [model.marker]
        while len(words) <= 3 * len(source) + 24:
            if (word := int(log_probs(model, source, words)[-1].argmax())) == model.marker:
                break
            words.append(word)
        wanted.append(words[1:])
    assert translated(model) == wanted


@pytest.mark.parametrize("seed", range(3))
def test_a_beam_that_holds_everything_finds_the_best(seed):
    torch.manual_seed(seed)
    model = network("at", vocab_size=3, max_positions=5, decoder_layers=1)
    every = [list(words) for n in range(5) for words in itertools.product(range(3), repeat=n)]
    candidates = ids([words + [PAD] * (4 - len(words)) for words in every])
    wanted = [every[scoring.score(model, ids([s]), candidates).argmax()] for s in SOURCES]
    assert translated(model, beam=128) == wanted


@pytest.mark.parametrize("width", [2, 3])
def test_a_narrow_beam(width):
    model = network("at", vocab_size=4)

    def search(source):
        live, ended = [(0.0, [])], []
        while live and len(ended) < width:
            last = len(live[0][1]) == 3 * len(source) + 24
            options = [
                (total + float(score), [*words, word])
                for total, words in live
                for word, score in enumerate(log_probs(model, source, [4, *words])[-1])
                if word == 4 or not last
            ]
            options.sort(reverse=True)
            ended += [(t / len(w), w[:-1]) for t, w in options[:width] if w[-1] == 4]
            live = [option for option in options if option[1][-1] != 4][:width]
        return max(ended)[1]

    assert translated(model, beam=width) == [search(source) for source in SOURCES]


def test_a_candidates_score():
    model, candidates = network("at"), [[3, 4, 5], [6], [7, 7], [8, 0, 1]]
    padded = ids([row + [PAD] * (3 - len(row)) for row in candidates])
    wanted = [mean_log_prob(model, [[1, 2], [3]][i // 2], row) for i, row in enumerate(candidates)]
    assert_near(scoring.score(model, ids([[1, 2], [3, PAD]]), padded), torch.stack(wanted))


@pytest.mark.parametrize("copy", ["uniform", "soft"])
@pytest.mark.parametrize("reranked", [False, True])
def test_several_lengths_in_one_batch(copy, reranked):
    model, judge = network("glat", max_positions=8, copy=copy), network("at") if reranked else None

    def candidate(source, length):
        scores, words = log_probs(model, source, length=length).max(1)
        words = words.tolist()
        return mean_log_prob(judge, source, words) if judge else scores.mean(), words

    wanted = [max(candidate(s, n) for n in likeliest(model, s, 5))[1] for s in SOURCES]
    assert translated(model, lengths=5, reranker=judge) == wanted


@pytest.mark.parametrize("passes", [1, 3, 10])
def test_mask_predict_does_the_least_sure_again(passes):
    model = network("mask-predict", max_positions=8)

    def candidate(source, length):
        words, scores = [model.marker] * length, [0.0] * length
        for done in range(passes):
            again = sorted(range(length), key=scores.__getitem__)
            again = again[: length * (passes - done) // passes]
            inputs = [model.marker if i in again else word for i, word in enumerate(words)]
            best, picks = log_probs(model, source, inputs).max(1)
            for i in again:
                words[i], scores[i] = int(picks[i]), float(best[i])
        return sum(scores) / length, words

    wanted = [max(candidate(s, n) for n in likeliest(model, s, 2))[1] for s in SOURCES]
    assert translated(model, lengths=2, iterations=passes) == wanted


def test_more_lengths_than_fit_are_repeated():
    model = network("nat", max_positions=5)
    out = likeliest_lengths(model, model.encode(ids([[1]])), 7, 5)
    assert set(out.lengths.tolist()) == {1, 2, 3, 4, 5}


@pytest.mark.parametrize(
    ("arch", "search"),
    [("at", {}), ("at", {"beam": 2}), ("mask-predict", {"lengths": 2, "iterations": 2})],
)
def test_every_backend_finds_the_same(each, arch, search):
    model = network(arch, max_positions=5, decoder_layers=1)
    with backend("reference"):
        wanted = translated(model, **search)
    assert translated(model.to(each.device), **search) == wanted


@pytest.mark.parametrize(
    ("arch", "search", "cause"),
    [
        ("glat-ctc", {"lengths": 3}, "predicts the length.*glat-ctc"),
        ("at", {"lengths": 3}, "predicts the length"),
        ("glat", {"lengths": 0}, "lengths must be"),
        ("glat", {"lengths": 2.5}, "lengths must be"),
        ("glat", {"iterations": 4}, "mask-predict"),
        ("mask-predict", {"iterations": 0}, "iterations must be"),
        ("nat", {"beam": 2}, "autoregressive"),
        ("glat", {"lengths": 2, "reranker": network("nat")}, "must be autoregressive"),
        ("glat", {"lengths": 2, "reranker": network("at", vocab_size=8)}, "8 pieces.* has 9"),
    ],
)
def test_a_search_that_does_not_suit_the_model(arch, search, cause):
    with pytest.raises(ValueError, match=cause):
        translated(network(arch), **search)

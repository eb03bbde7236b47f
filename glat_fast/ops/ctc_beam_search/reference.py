import bisect
import itertools
from collections import defaultdict
from collections.abc import Callable
from functools import cache, partial

import numpy as np
import torch
from torch import Tensor

from glat_fast.ops._common.checks import not_probabilities, within
from glat_fast.ops.beams import Labelling, Prior
from glat_fast.ops.ngram_lm.tables import Tables

MOST_KNOWN = 64  # of a row's own words that the lexicon lacks

Score = Callable[[Labelling, bool], float]  # beside its paths; and whether it has ended


class _Words:
    def __init__(
        self, text: Tensor, starts: Tensor, count: int, prior: Prior, penalty: float
    ) -> None:
        data = text.numpy().tobytes()
        texts = [data[a:b] for a, b in itertools.pairwise(starts.tolist())]
        self._words, self._pieces = texts[:count], dict(enumerate(texts[count:]))
        self._ids, self._prior, self._penalty = (
            {x: n for n, x in enumerate(self._words)},
            prior,
            penalty,
        )

    def own(self, ids: list[int]) -> list[bytes]:
        return [x for x in self._spelt(ids).split() if x not in self._ids][:MOST_KNOWN]

    def score(self, own: list[bytes], labelling: Labelling, ended: bool) -> float:
        """A word that is still open is unknown as soon as no known one begins so."""
        *whole, last = (self._spelt(labelling) + b" " * ended).split(b" ")
        whole, at = [*filter(None, whole)], bisect.bisect_left(self._words, last)
        unknown = sum(word not in self._ids and word not in own for word in whole)
        unknown += bool(last) and not any(
            x.startswith(last) for x in self._words[at : at + 1] + own
        )
        ids = tuple(self._ids.get(word, -1) for word in whole)
        return self._prior.score(ids, ended) - (unknown and unknown * self._penalty)

    def _spelt(self, ids: Labelling | list[int]) -> bytes:
        return b"".join(self._pieces.get(index, b" ") for index in ids)


def ctc_beam_search(
    log_prob: Tensor,
    indices: Tensor | None,
    lengths: Tensor | None,
    blank: int,
    pad_id: int,
    beam: int,
    n_best: int,
    by_id: Tensor,
    links: Tensor | None,
    weights: Tensor,
    lm_weight: float,
    token_bonus: float,
    text: Tensor | None,
    starts: Tensor,
    count: int,
    word_by_id: Tensor,
    word_links: Tensor | None,
    word_weights: Tensor,
    word_weight: float,
    word_bonus: float,
    unknown_penalty: float,
    most_gained: float,
    known: Tensor | None,
    tokens: Tensor,
    sizes: Tensor,
    scores: Tensor,
) -> None:
    not_probabilities("log_prob", log_prob, lengths)
    batch, frames, columns = log_prob.shape
    prior = Prior(None if links is None else Tables(by_id, links, weights), lm_weight, token_bonus)
    word_lm = None if word_links is None else Tables(word_by_id, word_links, word_weights)
    word_prior = Prior(word_lm, word_weight, word_bonus)
    lexicon = None if text is None else _Words(text, starts, count, word_prior, unknown_penalty)

    def added(own: list[bytes], labelling: Labelling, ended: bool) -> float:
        return prior.score(labelling, ended) + (
            lexicon.score(own, labelling, ended) if lexicon else 0
        )

    ids = torch.arange(columns).expand_as(log_prob) if indices is None else indices
    used = [frames] * batch if lengths is None else within("lengths", lengths, 0, frames).tolist()
    clean = log_prob.double().nan_to_num(-torch.inf, 1e30, -torch.inf)
    tokens.fill_(pad_id), sizes.zero_(), scores.fill_(-torch.inf)
    for b, size in enumerate(used):
        own = [] if lexicon is None or known is None else lexicon.own(known[b].tolist())
        rows = within("indices", ids[b, :size], 0, 2**31 - 1).tolist(), clean[b, :size].tolist()
        row = [dict(sorted(zip(*frame, strict=True))) for frame in zip(*rows, strict=True)]
        for n, (score, words) in enumerate(
            _search(row, blank, beam, cache(partial(added, own)))[:n_best]
        ):
            tokens[b, n, : len(words)] = torch.tensor(words)
            sizes[b, n], scores[b, n] = len(words), score


def _search(
    frames: list[dict[int, float]], blank: int, beam: int, prior: Score
) -> list[tuple[float, Labelling]]:
    """A labelling has the score of its paths that end in a blank, and of those that do not."""
    kept: dict[Labelling, list[float]] = {(): [0.0, -np.inf]}
    for frame in frames:
        new: dict[Labelling, list[float]] = defaultdict(lambda: [-np.inf, -np.inf])
        for words, (by_blank, by_word) in kept.items():
            total = np.logaddexp(by_blank, by_word)
            for token, log_prob in frame.items():
                ways = [(words, 0, total)] if token == blank else [((*words, token), 1, total)]
                if words[-1:] == (token,):
                    ways = [(words, 1, by_word), ((*words, token), 1, by_blank)]
                for to, ending, score in ways:
                    new[to][ending] = np.logaddexp(new[to][ending], score + log_prob)
        ranks = {
            words: np.logaddexp.reduce(paths) + prior(words, False) for words, paths in new.items()
        }
        best = sorted(ranks, key=ranks.__getitem__, reverse=True)[:beam]
        kept = {words: new[words] for words in best if ranks[words] > -np.inf}
    ended = [(np.logaddexp.reduce(kept[w]) + prior(w, True), w) for w in kept]
    return sorted((pair for pair in ended if pair[0] > -np.inf), key=lambda pair: -pair[0])

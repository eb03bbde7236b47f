from collections import defaultdict
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from glat_fast.ops._common.checks import not_probabilities, within
from glat_fast.ops.ngram_lm.tables import FIRST_STATE, Tables

Labelling = tuple[int, ...]


class _Prior(NamedTuple):
    lm: Tables | None
    weight: float
    bonus: float

    def after(self, before: tuple[float, int], token: int | None) -> tuple[float, int]:
        """The score and the model's state, one token on. None is the end."""
        log_prob, state = (0.0, 0) if self.lm is None else self.lm.step(before[1], token)
        return before[0] + self.weight * log_prob + self.bonus * (token is not None), state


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
    tokens: Tensor,
    sizes: Tensor,
    scores: Tensor,
) -> None:
    not_probabilities("log_prob", log_prob, lengths)
    batch, frames, columns = log_prob.shape
    prior = _Prior(None if links is None else Tables(by_id, links, weights), lm_weight, token_bonus)
    ids = torch.arange(columns).expand_as(log_prob) if indices is None else indices
    used = [frames] * batch if lengths is None else within("lengths", lengths, 0, frames).tolist()
    clean = log_prob.double().nan_to_num(-torch.inf, 1e30, -torch.inf)
    tokens.fill_(pad_id), sizes.zero_(), scores.fill_(-torch.inf)
    for b, count in enumerate(used):
        rows = within("indices", ids[b, :count], 0, 2**31 - 1).tolist(), clean[b, :count].tolist()
        row = [dict(sorted(zip(*frame, strict=True))) for frame in zip(*rows, strict=True)]
        for n, (score, words) in enumerate(_search(row, blank, beam, prior)[:n_best]):
            tokens[b, n, : len(words)] = torch.tensor(words)
            sizes[b, n], scores[b, n] = len(words), score


def _search(
    frames: list[dict[int, float]], blank: int, beam: int, prior: _Prior
) -> list[tuple[float, Labelling]]:
    """A labelling has the score of its paths that end in a blank, and of those that do not."""
    kept: dict[Labelling, list[float]] = {(): [0.0, -np.inf]}
    priors: dict[Labelling, tuple[float, int]] = {(): (0.0, FIRST_STATE)}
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
                    if to not in priors:
                        priors[to] = prior.after(priors[words], token)
        ranks = {
            words: np.logaddexp.reduce(paths) + priors[words][0] for words, paths in new.items()
        }
        best = sorted(ranks, key=ranks.__getitem__, reverse=True)[:beam]
        kept = {words: new[words] for words in best if ranks[words] > -np.inf}
    ended = [(np.logaddexp.reduce(kept[w]) + prior.after(priors[w], None)[0], w) for w in kept]
    return sorted(ended, key=lambda pair: -pair[0])

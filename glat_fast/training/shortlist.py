"""Builds a model's shortlist from its training pairs."""

import logging

import numpy as np
import torch

from glat_fast.model.vocabulary import Vocabulary
from glat_fast.training.corpus import Corpus

log = logging.getLogger(__name__)

MAX_PAIRS = 200_000  # bounds the memory that counting takes


def commonest(corpus: Corpus, count: int) -> torch.Tensor:
    """Of the target's pieces."""
    uses = np.bincount(np.concatenate([target for _, target in corpus.sample(MAX_PAIRS)]))
    return torch.from_numpy(np.argsort(-uses, kind="stable")[:count])


def fill(vocabulary: Vocabulary, corpus: Corpus) -> None:
    """The commonest target pieces; and for each source piece, itself and its likeliest partners.

    Partners are ranked by Dice's coefficient: the pairs that hold both, over those that hold each.
    """
    if vocabulary.common is None:
        return
    size, slots = vocabulary.candidates.shape
    sources, targets = zip(
        *((np.unique(s).astype(np.int64), np.unique(t)) for s, t in corpus.sample(MAX_PAIRS)),
        strict=True,
    )
    in_sources, in_targets = (
        np.bincount(np.concatenate(side), minlength=size) for side in (sources, targets)
    )
    is_common = np.zeros(size, bool)
    is_common[-1] = vocabulary.size == size  # the marker
    ranked = np.argsort(-in_targets[:-1], kind="stable")
    is_common[ranked[: len(vocabulary.common) - is_common.sum()]] = True

    keys = [
        np.add.outer(source * size, target[~is_common[target]]).ravel()
        for source, target in zip(sources, targets, strict=True)
    ]
    joint, together = np.unique(np.concatenate(keys), return_counts=True)
    piece, partner = np.divmod(joint, size)
    dice = np.where(piece == partner, 0, together / (in_sources[piece] + in_targets[partner]))
    order = np.lexsort((-dice, piece))
    piece, partner = piece[order], partner[order]
    rank = 1 + np.arange(len(piece)) - np.searchsorted(piece, piece)
    kept = rank < slots

    table = vocabulary.candidates.numpy()
    rare = np.flatnonzero(~is_common[:-1])
    table[rare, 0] = rare  # names and numbers are copied
    table[piece[kept], rank[kept]] = partner[kept]
    vocabulary.common.copy_(torch.from_numpy(np.flatnonzero(is_common)))
    covered = in_targets[is_common].sum() / in_targets.sum()
    log.info("the shortlist's common pieces cover %.1f%% of the targets", 100 * covered)

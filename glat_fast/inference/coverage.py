"""How much of its source a translation covers, by the model's own embedding and no network.

A model that shares one embedding between its languages puts a word near its translation. So each
piece of the source takes its highest cosine with any piece of the translation, and the coverage
is the mean of those, weighted by the pieces' letters.
"""

from collections.abc import Callable
from operator import call

import numpy as np
import torch
from torch import Tensor

from glat_fast.inference.codec import FlatCodec, Ragged

BEST_COSINE = 0.5  # a copied name counts no more than a translated word
MOST_LETTERS = 10  # that count in a piece's weight
# A source has so many more letters, of a usual cosine, so that one odd word does not fail a label.
_PRIOR_LETTERS, _PRIOR = 10, 0.35
MOST_PIECES = 1024  # a longer text is not judged: the cost is quadratic
_SAMPLED_ROWS = 2048  # whose mean stands for the embedding's
_BATCH_PIECES, _LEARNT_AT_ONCE = 1024, 128  # their vectors stay in the cache
# Unit vectors are rounded to integers of up to this size. Their products are then exact in fp32,
# in any order of summation, so that no result depends on its batch.
_STEPS = 127

# Runs some work on some rows, perhaps in parts on several threads.
Deal = Callable[[Callable[[np.ndarray], None], np.ndarray], None]


class Coverage:
    """A piece's vector is made when it is first seen. Threads may share it."""

    def __init__(self, embedding: Tensor, codec: FlatCodec) -> None:
        self._codec, size = codec, len(codec.tokenizer)
        self._embedding = embedding.detach()[:size].cpu()
        self._mean = self._embedding[:: -(-size // _SAMPLED_ROWS)].double().mean(0).float().numpy()
        # The last row is for padding.
        self._vectors = np.zeros((size + 1, embedding.shape[1]), np.int8)
        self._weights, self._known = np.zeros(size + 1, np.int64), np.zeros(size, bool)

    def __call__(
        self, sources: list[str], translations: list[str], deal: Deal = call
    ) -> np.ndarray:
        """From 0 to `BEST_COSINE` for each pair. One that cannot be judged has the most."""
        read, written = self._codec.encode_flat(sources), self._codec.encode_targets(translations)
        self._learn(np.concatenate([read.ids, written.ids]))
        sizes, found = read.lengths() + written.lengths(), np.full(len(sources), BEST_COSINE)
        judged = np.flatnonzero((sizes > 0) & (sizes <= MOST_PIECES))
        read = read.only(self._weights[read.ids] > 0)
        sizes = 1 + read.lengths() + written.lengths()

        def judge(order: np.ndarray) -> None:
            while len(order):
                rows = order[: max(1, _BATCH_PIECES // sizes[order[0]])]
                found[rows] = self._of_ids(_padded(read, rows), _padded(written, rows))
                order = order[len(rows) :]

        deal(judge, judged[(-sizes[judged]).argsort()])
        return found

    def above(self, least: float, deal: Deal, sources: list[str], outputs: list[str]) -> np.ndarray:
        return self(sources, outputs, deal) - least

    def _of_ids(self, read: np.ndarray, written: np.ndarray) -> np.ndarray:
        left, right = (self._vectors.take(x, 0).astype(np.float32) for x in (read, written))
        with torch.autocast("cpu", enabled=False):
            best = torch.bmm(torch.from_numpy(left), torch.from_numpy(right).mT).amax(2)
        best.clamp_(0, round(BEST_COSINE * _STEPS**2))
        weights = self._weights[read]
        covered = (best.numpy().astype(np.int64) * weights).sum(1)
        return (covered / _STEPS**2 + _PRIOR * _PRIOR_LETTERS) / (weights.sum(1) + _PRIOR_LETTERS)

    def _learn(self, ids: np.ndarray) -> None:
        if self._known[ids].all():
            return
        unknown, pieces = np.unique(ids[~self._known[ids]]), self._codec.tokenizer.vocabulary
        for new in np.split(unknown, range(_LEARNT_AT_ONCE, len(unknown), _LEARNT_AT_ONCE)):
            rows = self._embedding[torch.from_numpy(new).long()].float().numpy() - self._mean
            rows *= _STEPS / np.sqrt((rows * rows).sum(1, keepdims=True)).clip(min=1e-12)
            self._vectors[new] = np.rint(rows, out=rows)
            letters = [sum(map(str.isalpha, pieces[index])) for index in new.tolist()]
            self._weights[new], self._known[new] = np.minimum(letters, MOST_LETTERS), True


def _padded(ids: Ragged, rows: np.ndarray) -> np.ndarray:
    """Padding is -1, and a row has at least one place."""
    width = int((ids.offsets[rows + 1] - ids.offsets[rows]).max())
    return np.maximum(ids.padded(rows, width), -1) if width else np.full((len(rows), 1), -1)

"""crf: glat under a linear-chain CRF (Sun et al., NeurIPS 2019, arXiv 1910.11555)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from glat_fast import ops
from glat_fast.archs.length import Glancing
from glat_fast.archs.search import Search
from glat_fast.model.config import NetworkConfig
from glat_fast.model.network import Network
from glat_fast.model.packing import PAD, Packing, Source
from glat_fast.model.vocabulary import random_rows

CANDIDATES, RANK, USUAL_SHARE = 64, 32, 0.5


class Transitions(nn.Module):
    def __init__(self, pieces: int) -> None:
        super().__init__()
        self.left, self.right = random_rows(pieces, RANK), random_rows(pieces, RANK)


class CRF(Glancing):
    def extra_weights(self, config: NetworkConfig) -> dict[str, nn.Module]:
        return super().extra_weights(config) | {"transitions": Transitions(config.vocab_size)}

    def whole_loss(
        self, net: Network, hidden: Tensor, rows: Packing, target: Tensor, usual: Tensor
    ) -> Tensor:
        """A target that is not among the candidates takes the last one's place."""
        (weight, bias), labels = net.projection().rows(slice(net.marker)), rows.pack(target)
        ids = ops.linear_topk(hidden, weight, min(CANDIDATES, net.marker), bias)[1].clone()
        ids[:, -1] = ids[:, -1].where((ids == labels[:, None]).any(1), labels)
        scores = (F.embedding(ids, weight) * hidden[:, None]).sum(2, dtype=torch.float32)
        scores = scores if bias is None else scores + bias[ids]
        loss = _path_losses(net, rows.pad(scores), rows.pad(ids), target, rows)
        return loss.sum() + USUAL_SHARE * usual

    def best_words(
        self, net: Network, source: Source, rows: Packing, scored: bool
    ) -> tuple[Tensor, Tensor | None]:
        """The first position gets the whole path's log-probability."""
        hidden = net.decode(net.copier(source, rows), rows, source)
        scores, ids = map(rows.pad, net.topk(hidden, rows, source, CANDIDATES))
        ids = ids.clamp(0, net.marker - 1)  # a shortlist may have too few
        words = ops.crf_decode(scores, ids, *_factors(net), rows.lengths, pad_id=PAD).tokens
        if not scored:
            return words, None
        log_probs = -_path_losses(net, scores, ids, words, rows)
        return words, F.pad(log_probs[:, None], (0, rows.longest - 1))

    def scored_words(
        self, net: Network, source: Source, rows: Packing, search: Search
    ) -> tuple[Tensor, Tensor]:
        words, log_probs = self.best_words(net, source, rows, scored=True)
        assert log_probs is not None
        return words, log_probs


def _factors(net: Network) -> tuple[Tensor, Tensor]:
    return net.get_parameter("transitions.left"), net.get_parameter("transitions.right")


def _path_losses(net: Network, scores: Tensor, ids: Tensor, words: Tensor, rows: Packing) -> Tensor:
    places = (ids == words[..., None]).byte().argmax(2)
    return ops.crf_loss(scores, ids, *_factors(net), places, rows.lengths, reduction="none")

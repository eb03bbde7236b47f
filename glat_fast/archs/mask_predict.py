"""Mask-Predict (Ghazvininejad et al., EMNLP 2019): write every word, then the least sure again."""

import torch
from torch import Tensor

from glat_fast import ops
from glat_fast.archs.length import LengthFirst, scored_pass
from glat_fast.archs.objective import Objective
from glat_fast.archs.search import Search
from glat_fast.model.network import Network
from glat_fast.model.packing import PAD, Packing, Source

DEFAULT_ITERATIONS = 10


class MaskPredict(LengthFirst):
    one_pass = False
    search_options = ("lengths", "reranker", "iterations")
    validation_search = Search(iterations=4)
    settings = ()
    default_copy = "uniform"

    def training_inputs(
        self, net: Network, source: Source, rows: Packing, target: Tensor, objective: Objective
    ) -> tuple[Tensor, Tensor, None]:
        """From one word to all of them are hidden, each number as often."""
        count = (torch.rand(rows.lengths.shape, device=target.device) * rows.lengths).long() + 1
        given = ~ops.glance_sample(target, target, 1.0, pad_id=PAD, distance=count).mask
        return net.embed(target.where(given, net.marker)), given, None

    def scored_words(
        self, net: Network, source: Source, rows: Packing, search: Search
    ) -> tuple[Tensor, Tensor]:
        """After pass t of n, the least sure 1 - t/n of a sentence is done again."""
        passes = search.iterations or DEFAULT_ITERATIONS
        ids = rows.pad(torch.full_like(rows.places, net.marker), PAD)
        ids, log_probs = scored_pass(net, net.embed(ids), source, rows)
        for left in range(passes - 1, 0, -1):
            order = log_probs.masked_fill(ids == PAD, torch.inf).argsort(dim=1, stable=True)
            mask = order.argsort(1) < (rows.lengths * left // passes)[:, None]
            inputs = net.embed(ids.masked_fill(mask, net.marker))
            new_ids, new = scored_pass(net, inputs, source, rows)
            ids, log_probs = torch.where(mask, new_ids, ids), torch.where(mask, new, log_probs)
        return ids, log_probs

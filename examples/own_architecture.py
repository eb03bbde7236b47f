"""Trains, stops, resumes and translates with an architecture, schedule and callback of its own.

python examples/own_architecture.py pairs.tsv my-model
"""

import math
import sys
from typing import Any

import torch.nn.functional as F
from torch import Tensor

import glat_fast
from glat_fast import archs, ops


class Padded(archs.Architecture):
    """Predicts no length: it writes on every frame, and fills those left over with the marker."""

    upsamples = glances = True
    settings = ("upsampling", "glance_ratio")

    def writes_marker(self, config: Any) -> bool:
        return True

    def loss(self, net: Any, source: Tensor, target: Tensor, objective: Any) -> archs.Sums:
        read = net.encode(source)
        rows = net.packing(net.config.positions(read.lengths))
        target = F.pad(target, (0, rows.longest - target.shape[1]), value=-100).to(read.ids.device)
        labels = rows.pad(rows.pack(target.masked_fill(target < 0, net.marker)), -100)
        inputs, (words, bias) = net.copier(read, rows), net.projection()
        guess = rows.pad(ops.linear_argmax(net.decode(inputs, rows, read).detach(), words, bias))
        shown = ops.glance(inputs, net.embedding, guess, labels, objective.ratio, pad_id=-100)
        labels = rows.pack(labels.masked_fill(shown.mask, -100))
        hidden = net.decode(shown.hidden, rows, read)
        loss = ops.linear_cross_entropy(hidden, words, labels, bias=bias, reduction="sum")
        return archs.Sums.of(loss, (labels >= 0).sum())

    def search(self, net: Any, source: Any, search: archs.Search) -> archs.Hypotheses:
        rows = net.packing(net.config.positions(source.lengths))
        ids = rows.pad(net.best(net.decode(net.copier(source, rows), rows, source), rows, source))
        return archs.Hypotheses(*ops.ctc_collapse(ids, rows.lengths, blank=net.marker, pad_id=-100))


class StopHalfway(glat_fast.Callback):
    def on_step(self, event: Any) -> None:
        if event.fraction_done >= 0.5:
            event.stop()


if __name__ == "__main__":
    glat_fast.register_architecture("padded", Padded)
    run: dict[str, Any] = {"src": sys.argv[1], "valid_src": sys.argv[1], "out": sys.argv[2]}
    run |= {"encoder_layers": 1, "decoder_layers": 1, "dropout": 0, "precision": "fp32"}
    run["glance_ratio"] = lambda step, steps: 0.5 * math.cos(step / steps * math.pi / 2)
    glat_fast.train(arch="padded", width=32, steps=300, lr=0.01, callbacks=[StopHalfway()], **run)
    result = glat_fast.train(resume=True, **run)
    print(f"BLEU {result.valid_bleu:.1f} after {result.steps} steps")
    print(glat_fast.Translator.load(result).translate(["three one four"]))

"""The bundled model's arithmetic in batches, as a share of the best rate of our int8 product.

python python/benchmarks/matrix_share.py newstest2014.en

A product counts in full, though its kernel skips a ReLU's zeros. Attention's own sums do not count.
"""

import logging
import statistics
import time
import timeit
from pathlib import Path

import torch
import typer

from glat_fast import GLAT, Translator
from glat_fast.inference.drafter import decoder_work
from glat_fast.ops.nn import int8
from glat_fast.ops.nn.int8.packing import pack

ROWS, DEPTH, OUTPUTS = 2304, 2048, 512


def _best_rate() -> float:
    x, out = torch.randn(ROWS, DEPTH), torch.empty(ROWS, OUTPUTS)
    weight = pack(torch.randn(OUTPUTS, DEPTH), None)
    seconds = min(timeit.repeat(lambda: int8.linear(x, weight, out), number=5, repeat=20)) / 5
    return ROWS * DEPTH * OUTPUTS / seconds


def _multiply_adds(net: GLAT, lines: list[str], output: list[str]) -> int:
    assert net.tokenizer is not None
    config, sizes = net.config, [len(ids) for ids in net.tokenizer.encode(lines)]
    keys = 2 * config.head_width * sum(size.cross_heads for size in config.sizes("decoder"))
    encoder = config.multiply_adds(config.own_encoder) + config.width * keys
    decoder = decoder_work(net)
    prefix = 0 if config.two_encoders else len(config.prefix)
    rows = sum(map(config.positions, sizes))
    if config.causal:
        rows = sum(len(ids) + 1 for ids in net.tokenizer.encode(output))
    return encoder * (sum(sizes) + len(lines) * (prefix + 1)) + decoder * rows


def main(source: Path, every: int = 3, rounds: int = 3) -> None:
    logging.disable()
    translator, lines = Translator.load(), source.read_text("utf-8").splitlines()[::every]
    for name, net in (("Default", translator.teacher), ("--one-pass", translator.model)):
        assert net is not None
        rates = []
        for _ in range(rounds):
            best, start = _best_rate(), time.perf_counter()
            output = translator.translate(lines, one_pass=net is translator.model, retry=False)
            seconds = time.perf_counter() - start
            rates.append((_multiply_adds(net, lines, output) / seconds, best))
        own, best = map(statistics.median, zip(*rates, strict=True))
        print(f"{name}: {own / 1e9:.0f} of {best / 1e9:.0f} G multiply-adds/s, {own / best:.0%}")


if __name__ == "__main__":
    typer.run(main)

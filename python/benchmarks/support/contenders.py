"""Our side of the comparison: untrained `base` models, and the arithmetic that they do."""

import copy
import subprocess
import sys
from pathlib import Path
from typing import Any

import torch

from glat_fast import Translator
from glat_fast.bench.measure import median_seconds
from glat_fast.ops.nn import int8
from glat_fast.ops.nn.int8.packing import pack

PLAIN, CTC, SHORTLIST = "GLAT", "GLAT + CTC", "GLAT + CTC, shortlist"
FLAGS = {PLAIN: ["--arch=glat"], CTC: [], SHORTLIST: ["--shortlist", "4000"]}


def build(name: str, out: Path, source: Path, target: Path, tokenizer: str) -> None:
    """A shortlist built from the timed text gives each of its pieces a full set of candidates."""
    if not out.exists():
        text = ["--src", str(source), "--tgt", str(target), "--tokenizer", tokenizer]
        train = ["train", "--preset", "base", "--steps", "0", "--out", str(out), *FLAGS[name]]
        train.append("--copy=uniform")
        subprocess.run([sys.executable, "-m", "glat_fast", *train, *text], check=True)


class Ours:
    def __init__(self, folder: Path, cores: int, lengths: dict[str, int]) -> None:
        """`lengths` has the peer's output length for each line. Only plain GLAT needs it."""
        torch.set_num_threads(cores)
        self._translator = Translator.load(folder, "cpu", "int8")
        self.translate = self._translator.translate
        self._model: Any = self._translator.model
        if not self._model.config.upsamples:
            self._give_lengths(lengths)

    def _give_lengths(self, lengths: dict[str, int]) -> None:
        sources = self._model.tokenizer.encode(list(lengths))
        wanted = {tuple(ids): n for ids, n in zip(sources, lengths.values(), strict=True)}
        self._model.architecture = copy.copy(self._model.architecture)
        predict = self._model.architecture.sizes

        def sizes(net: Any, source: Any) -> torch.Tensor:
            predict(net, source)
            rows = zip(source.ids.tolist(), source.lengths.tolist(), strict=True)
            given = torch.tensor([wanted.get(tuple(ids[:n]), n) for ids, n in rows])
            return given.clamp(1, self._model.config.max_positions)

        self._model.architecture.sizes = sizes

    def multiply_adds(self, lines: list[str]) -> int:
        """In the int8 products, for real tokens only. Attention's own sums are not counted."""
        config, words, total = self._model.config, self._model.vocabulary.exact, 0
        width, feed = config.width, 2 * config.width * config.feed_forward
        token = config.encoder_layers * (4 * width**2 + feed) + config.decoder_layers * 2 * width**2
        frame = config.decoder_layers * (6 * width**2 + feed)

        def count(module: Any, args: tuple[Any, ...]) -> None:
            nonlocal total
            _, _, rows, source = args
            open_words = words.size
            if words.common is not None:
                open_words = len(words.common) + (words.own(source) >= 0).sum(1)
            total += int((source >= 0).sum() * token)
            total += int((rows.lengths * (frame + open_words * width)).sum())

        with self._model.vocabulary.register_forward_pre_hook(count):
            self.translate(lines)
        return total


def int8_rates(cores: int) -> dict[str, float]:
    """Multiply-adds a second of bare int8 products: the best of several shapes for each library."""
    torch.set_num_threads(cores)
    best: dict[str, float] = {}
    for rows, inputs, outputs in ((576, 512, 512), (1152, 2048, 512), (2304, 4096, 1024)):
        x, weight = torch.randn(rows, inputs), torch.randn(outputs, inputs)
        for name, seconds in median_seconds(_products(x, weight), x.device, 1.5).items():
            best[name] = max(best.get(name, 0), rows * inputs * outputs / seconds)
    return best


def _products(x: torch.Tensor, weight: torch.Tensor) -> dict[str, Any]:
    packed, out = pack(weight), torch.empty(len(x), len(weight))
    a, b, sums = x.to(torch.int8), weight.to(torch.int8), out.int()
    unsigned, scale, zero = a.to(torch.uint8), torch.ones(1), torch.zeros(1, dtype=torch.int64)
    onednn = torch.ops.onednn.qlinear_prepack(b, x.shape)
    fbgemm = torch.ops.quantized.linear_prepack(
        torch.quantize_per_tensor(weight, 1, 0, torch.qint8)
    )
    quantised = torch.quantize_per_tensor(x, 1, 0, torch.quint8)
    return {
        "ours": lambda: int8.linear(x, packed, out),
        "torch._int_mm": lambda: torch._int_mm(a, b.T, out=sums),
        "FBGEMM": lambda: torch.ops.quantized.linear(quantised, fbgemm, 1.0, 0),
        "oneDNN": lambda: torch.ops.onednn.qlinear_pointwise(
            unsigned, 1.0, 0, onednn, scale, zero, None, 1.0, 0, None, "none", [], ""
        ),
    }

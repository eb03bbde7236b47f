"""Times a screen of the vocabulary against the full product, as a round of greedy search runs them.

python python/benchmarks/screen.py

On a GPU both are CUDA graphs in bf16. On a CPU they are in int8, on one thread.
"""

from collections.abc import Callable
from functools import partial

import torch
import typer
from torch.utils.benchmark import Timer

from glat_fast import ops
from glat_fast.ops.nn import int8
from glat_fast.ops.nn.int8.packing import pack_screen, pack_words
from glat_fast.ops.nn.screen import Factors, screened_argmax


def _microseconds(work: Callable[[], object], on_gpu: bool) -> float:
    if not on_gpu:
        return 1e6 * Timer("work()", globals={"work": work}).blocked_autorange().median
    from triton.testing import do_bench_cudagraph

    return 1e3 * do_bench_cudagraph(work, rep=5)


def main(vocab: int = 32128, width: int = 512, rank: int = 112) -> None:
    """The weights are random, so rows share fewer candidates than in real text."""
    on_gpu = torch.cuda.is_available()
    device, dtype = ("cuda", torch.bfloat16) if on_gpu else ("cpu", torch.float32)
    random = partial(torch.randn, device=device, dtype=dtype)
    weight, up = random(vocab, width), random(vocab, rank) / rank**0.5
    screen = Factors(random(rank, width) / width**0.5, random(rank), up, random(vocab))
    full: Callable[..., object] = partial(ops.linear_argmax, weight=weight)
    screened: Callable[..., object]
    screened = partial(screened_argmax, weight=weight, bias=None, screen=screen)
    if not on_gpu:
        full = partial(int8.argmax, words=(words := pack_words(weight)))
        packed = pack_screen(screen, words)
        screened = partial(int8.screened, words=words, screen=packed, scoring=False)
    print("| Rows | Every word, µs | Screened, µs | Speed-up |\n|---|---|---|---|")
    for rows in (1, 16, 128, 512, 2048, 8192) if on_gpu else (1, 16, 128):
        hidden = random(rows, width)
        before, after = (_microseconds(partial(way, hidden), on_gpu) for way in (full, screened))
        print(f"| {rows} | {before:.0f} | {after:.0f} | {before / after:.2f} |", flush=True)


if __name__ == "__main__":
    typer.run(main)

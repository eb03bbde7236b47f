"""Times other tile sizes for the Triton kernels that translation spends most in, beside ours.

    python python/checks/tune_tiles.py

A faster one goes into its kernel's `_tile` by hand, and must then pass compile_kernels.py.
"""

import itertools
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any
from unittest import mock

import torch
import typer

import glat_fast
from glat_fast import ops
from glat_fast.bench.measure import median_seconds
from glat_fast.ops.nn.add_norm import add_norm
from glat_fast.ops.nn.attention import attention
from glat_fast.ops.nn.attention.layout import Spans
from glat_fast.ops.nn.attention.step import Keys, step_attention

CHOICES: dict[str, dict[str, tuple[int, ...]]] = {
    "nn.attention.triton": {"TILE": (32, 64, 128), "num_warps": (2, 4, 8)},
    "nn.attention.step_triton": {"KEYS": (8, 16, 32), "num_warps": (1, 2)},
    "nn.add_norm.triton": {"ROWS": (1, 4, 16), "num_warps": (4, 8)},
    "linear_argmax.triton": {"ROWS": (64, 128), "WORDS": (128, 256), "num_stages": (2, 3, 4)},
}
WIDTH, HEADS, FRAMES, PIECES = 512, 8, 90, 3000  # as in the bundled model


def workloads(sentences: int, pieces: int, **like: Any) -> dict[str, Callable[[], Any]]:
    rows, device = sentences * FRAMES, like["device"]
    x, vector = torch.randn(rows, WIDTH, **like), torch.randn(WIDTH, **like)
    offsets = FRAMES * torch.arange(sentences + 1, device=device)
    spans, anchors = Spans(offsets, offsets, FRAMES, FRAMES), torch.arange(rows) % FRAMES
    scoring = 1 / 8, torch.randn(HEADS, 257, device=device), anchors.to(device)
    places = torch.arange(rows, device=device).view(sentences, FRAMES)
    keys = Keys(places, torch.full_like(places[:, 0], FRAMES // 2))
    works = (
        partial(attention, x.repeat(1, 3), None, spans, HEADS, *scoring),
        partial(step_attention, x[:sentences], x.repeat(1, 2), keys, HEADS, None, None),
        partial(add_norm, x, x.float(), vector, vector, vector, 0, False),
        partial(ops.linear_argmax, x, torch.randn(pieces, WIDTH, **like)),
    )
    return dict(zip(CHOICES, works, strict=True))


def with_tile(module: Any, change: dict[str, int], work: Callable[[], Any]) -> Any:
    ours = module._tile
    with mock.patch.object(module, "_tile", lambda *args: ours(*args) | change):
        return work()


@torch.inference_mode()
def main(rehearse: bool = False) -> None:
    """--rehearse tries one other size on a few rows, under TRITON_INTERPRET=1."""
    device = torch.device("cpu" if rehearse else "cuda")
    sizes, dtype = ((1, 20), torch.half) if rehearse else ((1024, PIECES), torch.bfloat16)
    for name, work in workloads(*sizes, device=device, dtype=dtype).items():
        module, variants = import_module(f"glat_fast.ops.{name}"), {"ours": work}
        with glat_fast.backend("triton"):
            truth = work()
            for values in [*itertools.product(*CHOICES[name].values())][: 1 if rehearse else None]:
                change = dict(zip(CHOICES[name], values, strict=True))
                variant = partial(with_tile, module, change, work)
                try:
                    torch.testing.assert_close(variant(), truth, rtol=0.05, atol=0.05)
                except Exception as error:  # such as too much shared memory
                    print(f"{name} {change}: {type(error).__name__}")
                    continue
                variants[str(change)] = variant
            seconds = median_seconds(variants, device, 0 if rehearse else 1)
        for label in sorted(seconds, key=seconds.__getitem__):
            ratio = seconds["ours"] / seconds[label]
            print(f"{name} {label}: {1e3 * seconds[label]:.3f} ms, {ratio:.2f} times", flush=True)


if __name__ == "__main__":
    typer.run(main)

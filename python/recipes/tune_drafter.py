"""Tunes the drafter's constants on valid text, one at a time, for the most tokens in a pass.

    python python/recipes/tune_drafter.py newstest2013.en --every 3

Neither model runs while it tunes: the teacher's translation says which drafted tokens would stand.
"""

from pathlib import Path
from typing import Any
from unittest import mock

import torch
import torch.nn.functional as F
import typer
from torch import Tensor

from glat_fast import Translator, ops
from glat_fast.archs.autoregressive import greedy
from glat_fast.inference.drafter import TOKENS_PER_PASS, Drafter
from glat_fast.model.packing import PAD, padded
from glat_fast.ops.ctc_draft import reference

BATCH_LINES, TUNED_SIZE = 50, 10
OF_THE_OP = {
    "SKIP": (0.02, 0.05, 0.1),
    "STAY": (0.00003, 0.0003, 0.003, 0.02),
    "JUMP": (0.0001, 0.0005, 0.002),
    "GUESS": (0.03, 0.1, 0.25),
    "AGAIN": (0.3, 0.45, 0.7),
}
OF_THE_MODEL = {"TEMPERATURE": (1.0, 1.5, 2.0, 2.5), "LM_WEIGHT": (0.2, 0.35, 0.5)}

Batch = tuple[greedy.Lattice, Tensor]  # with the teacher's tokens


def passes(batch: Batch, size: int, **options: Any) -> int:
    lattice, tokens = batch
    lengths, count = (tokens != PAD).sum(1), 0
    wanted, written = F.pad(tokens, (0, size + 2), value=PAD), torch.zeros_like(lengths)
    while (going := written <= lengths).any():
        tree = ops.ctc_draft(*lattice, tokens, written.minimum(lengths), size, **options)
        stands = tree.tokens == wanted.gather(1, (tree.positions - 1).clamp(min=0))
        stands &= tree.parents >= 0
        stands[:, 0] = True
        for node in range(1, size + 1):
            stands[:, node] &= stands.gather(1, tree.parents[:, node, None].clamp(min=0))[:, 0]
        written = (tree.positions * stands).amax(1) + 1
        count += int(going.sum())
    return count


@torch.inference_mode()
def main(source: Path, every: int = 1, model: str | None = None) -> None:
    translator = Translator.load(model, "cpu")
    teacher = translator.teacher
    assert teacher is not None and teacher.tokenizer is not None
    drafter, batches = Drafter(translator.model, teacher), list[Batch]()
    lines = source.read_text("utf-8").rstrip("\n").split("\n")[::every]
    rows = sorted(teacher.tokenizer.encode(lines), key=len)
    for first in range(0, len(rows), BATCH_LINES):
        ids = padded(rows[first : first + BATCH_LINES])
        lattice = drafter.for_teacher(drafter.frames(drafter.read(ids, teacher.encode(ids))))
        batches.append((lattice, teacher.translate(ids)[0]))
    tokens = sum(int((batch[1] != PAD).sum()) for batch in batches) + len(rows)

    def per_pass(values: dict[str, float], size: int = TUNED_SIZE) -> float:
        options = {name.lower(): values[name] for name in OF_THE_MODEL}
        fixed = {"blank": teacher.marker, "pad_id": PAD, "lm": drafter.lm}
        with mock.patch.dict(vars(reference), {name: values[name] for name in OF_THE_OP}):
            return tokens / sum(passes(batch, size, **options, **fixed) for batch in batches)

    best = {name: getattr(reference, name) for name in OF_THE_OP}
    best |= {name: getattr(greedy, name) for name in OF_THE_MODEL}
    for name, choices in (OF_THE_MODEL | OF_THE_OP).items():
        scores = {value: per_pass(best | {name: value}) for value in choices}
        best[name] = max(scores, key=scores.__getitem__)
        print(name, *(f"{value}: {score:.3f}" for value, score in scores.items()), sep="   ")
    print(best, {size: round(per_pass(best, size), 2) for size in TOKENS_PER_PASS}, sep="\n")


if __name__ == "__main__":
    typer.run(main)

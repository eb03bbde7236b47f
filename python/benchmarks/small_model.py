"""One sentence at a time: `fast` against its `tiny` teacher in tuned CTranslate2.

python python/benchmarks/small_model.py multi30k

The folder holds train and test, each as .en and .de. The weights are untrained: one pass costs no
more with trained ones, and the teacher is made to write as many tokens as each reference has.
"""

import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import typer
from support.rounds import SINGLE, Contender, tuned_peer

MODELS = {"teacher": "--arch at", "fast": "--preset fast"}


class Ours:
    def __init__(self, folder: Path, cores: int, shortlist: bool) -> None:
        import torch

        from glat_fast import Translator

        torch.set_num_threads(cores)
        self.translate = Translator.load(folder, "cpu", "int8", shortlist=shortlist).translate


def main(data: Path, cores: int = len(os.sched_getaffinity(0)), rounds: int = 3) -> None:
    from support import export, peer

    from glat_fast.text.parallel import Files
    from glat_fast.text.tokenizer import Tokenizer

    sources, references = Files(data / "test.en", data / "test.de").read("utf-8")
    text = [f"--{a}={next(data.glob(f'train.{b}*'))}" for a, b in (("src", "en"), ("tgt", "de"))]
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        for model, flags in MODELS.items():
            train = [sys.executable, "-m", "glat_fast", "train", "--steps=0", *flags.split()]
            subprocess.run([*train, *text, f"--out={work / model}"], check=True)
        export.to_ctranslate2(work / "teacher", work / "peer")
        pieces = work / "teacher" / "tokenizer.model"
        lengths = dict(
            zip(sources, map(len, Tokenizer.load(pieces).encode(references)), strict=True)
        )
        teacher = peer.Model(work / "peer", str(pieces), "", lengths)
        theirs, tuning = tuned_peer(teacher, cores, SINGLE, sources, ("int8", "float32"))
        sides = {
            f"The teacher in CTranslate2, {tuning}": theirs,
            "`fast`": Contender("small_model", "Ours", work / "fast", cores, True),
            "`fast`, no shortlist": Contender("small_model", "Ours", work / "fast", cores, False),
        }
        speeds = [[one.speed(SINGLE, sources) for one in sides.values()] for _ in range(rounds)]
    medians = [statistics.median(column) for column in zip(*speeds, strict=True)]
    print("| Model | One sentence, ms | Speed-up |\n|---|---|---|")
    for name, speed in zip(sides, medians, strict=True):
        print(f"| {name} | {1000 / speed:.3f} | {speed / medians[0]:.2f} |")


if __name__ == "__main__":
    typer.run(main)

"""The speed and BLEU of each way to save arithmetic, at the size of the tiny preset.

    python python/benchmarks/savings.py multi30k runs

The first folder holds train, valid and test, each as .en and .de. A model that the second lacks is
trained there first. With `--steps 0` that gives speeds alone.
"""

import subprocess
import sys
from functools import partial
from pathlib import Path

import torch
import typer
from sacrebleu import corpus_bleu

from glat_fast import Translator
from glat_fast.bench.measure import Work, median_seconds
from glat_fast.text.parallel import Files

COMMON = "--copy uniform --no-share-dropout --threads 1"
FLAGS = {
    "tiny": "--preset tiny",
    "shortlist": "--shortlist 1000",
    "depths-4-2": "--encoder-layers 4 --decoder-layers 2",
    "depths-5-1": "--encoder-layers 5 --decoder-layers 1",
    "upsampling-1.5": "--upsampling 1.5",
    "upsampling-1.25": "--upsampling 1.25",
    "fast": "--preset fast",
}


def train(data: Path, out: Path, flags: str, steps: int) -> None:
    files = {"src": "train.en", "tgt": "train.de", "valid-src": "valid.en", "valid-tgt": "valid.de"}
    command = [sys.executable, "-m", "glat_fast", "train", f"--out={out}", *flags.split()]
    command += [f"--{flag}={data / name}" for flag, name in files.items()]
    subprocess.run([*command, *COMMON.split(), f"--steps={steps}"], check=True)


def main(data: Path, runs: Path, steps: int = 2400, seconds: float = 30) -> None:
    valid, test = (
        Files(data / f"{s}.en", data / f"{s}.de").read("utf-8") for s in ("valid", "test")
    )
    scores, work = {}, dict[str, Work]()
    for name, flags in FLAGS.items():
        if not (runs / name).exists():
            train(data, runs / name, flags, steps)
        translate = Translator.load(runs / name, "cpu", "int8").translate
        scores[name] = [corpus_bleu(translate(en), [de]).score for en, de in (valid, test)]
        work[name] = partial(translate, valid[0] + test[0])
    taken = median_seconds(work, torch.device("cpu"), seconds)
    print(f"| `train` with | Valid BLEU | Test BLEU | Sentences/s | Speed-up |\n{'|---' * 5}|")
    for name, flags in FLAGS.items():
        speed = len(valid[0] + test[0]) / taken[name]
        cells = *(f"{score:.1f}" for score in scores[name]), f"{speed:,.0f}"
        print(f"| `{flags}` | {' | '.join(cells)} | {taken['tiny'] / taken[name]:.2f} |")


if __name__ == "__main__":
    typer.run(main)

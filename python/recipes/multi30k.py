"""Trains a teacher and its students on Multi30k, and scores each way to decode them.

    python python/recipes/multi30k.py multi30k runs

The first folder holds train, valid and test, each as .en and .de. Everything is kept in the second,
and after a stop the same command goes on.
"""

import operator
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from threading import Lock
from typing import Annotated, Any

import typer
from sacrebleu.metrics import BLEU

from glat_fast import Translator
from glat_fast.text.parallel import Files

TEACHER, RAW = "at", ("dag-raw", "glat-ctc-raw", "crf-raw", "glat-raw")
MODELS = {  # those that need no distilled text come first, and then the slowest
    TEACHER: "--arch at",
    "dag-raw": "--arch dag",
    "glat-ctc-raw": "--preset fast",
    "crf-raw": "--arch crf",
    "glat-raw": "--arch glat",
    "glat-ctc": "--preset fast",
    "ctc": "--arch ctc --preset fast",
    "glat": "--arch glat",
    "nat": "--arch nat",
    "mask-predict": "--arch mask-predict",
}
ROWS: dict[str, tuple[str, dict[str, Any]]] = {  # a model, and its search
    "Teacher": (TEACHER, {}),
    "Teacher, beam 4": (TEACHER, {"beam": 4}),
    "NAT": ("nat", {}),
    "GLAT": ("glat", {}),
    "GLAT + NPD, by itself": ("glat", {"lengths": 7}),
    "GLAT + NPD, by the teacher": ("glat", {"lengths": 7, "reranker": TEACHER}),
    "CTC": ("ctc", {}),
    "GLAT + CTC": ("glat-ctc", {}),
    **{f"Mask-Predict, {n}": ("mask-predict", {"iterations": n}) for n in (1, 4, 10)},
    "GLAT, raw data": ("glat-raw", {}),
    "GLAT + CRF, raw data": ("crf-raw", {}),
    "GLAT + CTC, raw data": ("glat-ctc-raw", {}),
    "DAG, raw data": ("dag-raw", {}),
}


@dataclass
class Recipe:
    data: Path
    runs: Path
    steps: int
    threads: int

    def __post_init__(self) -> None:
        self._teaching = Lock()

    def make(self, name: str) -> None:
        if name in RAW:
            self._train(name, self.data / "train.de")
            return
        distilled, teacher = self.runs / "distilled.de", self.runs / TEACHER
        with self._teaching:
            if not distilled.exists():
                self._train(TEACHER, self.data / "train.de")
                text = "--src", self.data / "train.en", "--output", distilled
                self._run("distill", "distill", "--teacher", teacher, *text, "--resume")
        if name != TEACHER:
            self._train(name, distilled, "--tokenizer", teacher / "tokenizer.model")

    def row(self, model: str, search: dict[str, Any]) -> str:
        """Valid BLEU, test BLEU with its interval, and the share of words that repeat the last."""
        translator = Translator.load(self.runs / model, "cpu", shortlist=False)
        search = search | ({"reranker": self.runs / TEACHER} if "reranker" in search else {})
        cells = []
        for part, samples in (("valid", 1), ("test", 1000)):
            english, german = Files(self.data / f"{part}.en", self.data / f"{part}.de").read(
                "utf-8"
            )
            output = translator.translate(english, split=False, protect=False, **search)
            cells.append(BLEU().corpus_score(output, [german], n_bootstrap=samples).format(1, True))
        lines = [line.split() for line in output]
        repeats = sum(sum(map(operator.eq, words, words[1:])) for words in lines)
        return " | ".join([*cells, f"{repeats / sum(map(len, lines)):.1%}"])

    def _train(self, name: str, target: Path, *flags: str | Path) -> None:
        out = self.runs / name
        text = "--src", self.data / "train.en", "--tgt", target
        valid = "--valid-src", self.data / "valid.en", "--valid-tgt", self.data / "valid.de"
        flags += ("--resume",) if (out / "checkpoint.safetensors").exists() else ()
        settings = *MODELS[name].split(), f"--steps={self.steps}", *flags
        self._run(name, "train", *text, *valid, "--out", out, *settings)

    def _run(self, name: str, *args: str | Path) -> None:
        path = self.runs / f"{name}.log"
        typer.echo(f"{name}: see {path}", err=True)
        command = [sys.executable, "-m", "glat_fast", *args, f"--threads={self.threads}"]
        with path.open("a") as log:
            if subprocess.run(command, stderr=log).returncode:
                sys.exit(f"{name}: {path.read_text().splitlines()[-1]}")


def main(
    data: Path,
    runs: Path,
    steps: int = 6000,
    jobs: Annotated[int, typer.Option(min=1, help="Models that train at once.")] = 2,
    cores: int = len(os.sched_getaffinity(0)),
    only: Annotated[list[str] | None, typer.Option(help="Train and score only this model.")] = None,
) -> None:
    if unknown := set(only or ()) - MODELS.keys():
        sys.exit(f"there is no model {unknown.pop()}; choose from {', '.join(MODELS)}")
    runs.mkdir(parents=True, exist_ok=True)
    recipe = Recipe(data, runs, steps, max(1, cores // jobs))
    with ThreadPoolExecutor(jobs) as pool:
        list(pool.map(recipe.make, only or MODELS))
    print("| Model | Valid BLEU | Test BLEU | Repeats |\n|---|---|---|---|")
    for name, (model, search) in ROWS.items():
        if model in (only or MODELS):
            print(f"| {name} | {recipe.row(model, search)} |")


if __name__ == "__main__":
    typer.run(main)

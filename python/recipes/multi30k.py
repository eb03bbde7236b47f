"""Trains a teacher and its students on Multi30k, then scores, times and plots them.

    pip install -e '.[compare]'
    python python/recipes/multi30k.py multi30k runs --report docs

The first folder holds train, valid and test, each as .en and .de. Everything is kept in the second,
and after a stop the same command goes on.
"""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from threading import Lock
from typing import Annotated

import typer

TEACHER, RAW = "at", ("dag-raw", "glat-ctc-raw")
MODELS = {  # those that need no distilled text come first, and then the slowest
    TEACHER: "--arch at",
    "dag-raw": "--arch dag",
    "glat-ctc-raw": "--preset fast",
    "glat-ctc": "--preset fast",
    "ctc": "--arch ctc --preset fast",
    "glat": "--arch glat",
    "nat": "--arch nat",
    "mask-predict": "--arch mask-predict",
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
    only: Annotated[list[str] | None, typer.Option(help="Train this model, and stop.")] = None,
    report: Annotated[
        Path | None, typer.Option(help="The folder for the results and plots. [default: RUNS]")
    ] = None,
) -> None:
    if unknown := set(only or ()) - MODELS.keys():
        sys.exit(f"there is no model {unknown.pop()}; choose from {', '.join(MODELS)}")
    runs.mkdir(parents=True, exist_ok=True)
    recipe = Recipe(data, runs, steps, max(1, cores // jobs))
    with ThreadPoolExecutor(jobs) as pool:
        list(pool.map(recipe.make, only or MODELS))
    if not only:
        table = Path(__file__).parents[1] / "benchmarks/multi30k_table.py"
        command = sys.executable, table, data, runs, report or runs, f"--cores={cores}"
        sys.exit(subprocess.call(command))


if __name__ == "__main__":
    typer.run(main)

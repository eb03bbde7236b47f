"""What translating costs the host: the model is replaced by one that costs nothing.

python python/benchmarks/host.py newstest2014.en

It answers with the bundled student's real translations, so that they are checked and repaired.
`py-spy` samples the GIL.
"""

import logging
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch
import typer

from glat_fast import GLAT, Translator

ROUNDS, RATE = 12, 500  # the second in samples a second
BATCH_TOKENS = 65536  # as on a GPU


def _remembering() -> None:
    search, answers = GLAT.search, dict[bytes, Any]()

    def remembered(self: GLAT, source: torch.Tensor, how: Any) -> Any:
        if (key := source.numpy().tobytes()) not in answers:
            answers[key] = search(self, source, how)
        return answers[key]

    GLAT.search = remembered  # type: ignore[assignment, method-assign]


def _seconds(work: Callable[[int], object], threads: int) -> float:
    start = time.perf_counter()
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(work, range(ROUNDS)))
    return time.perf_counter() - start


def main(text: Path, plain: bool = False, limit: int = 6) -> None:
    """With --plain, nothing is split or protected. One thread must be done in --limit seconds."""
    logging.disable()
    _remembering()
    # A lone word would go to the teacher.
    lines = [line for line in text.read_text("utf-8").splitlines() if " " in line]
    translator = Translator.load(device="cpu")
    options: dict[str, Any] = {"split": not plain, "protect": not plain, "one_pass": True}

    def work(_: int) -> None:
        translator.translate(lines, batch_tokens=BATCH_TOKENS, **options)

    torch.set_num_threads(1)
    work(0)
    _seconds(work, 2)  # each thread fills a table of words
    with tempfile.NamedTemporaryFile("r") as samples:
        spy = [str(Path(sys.executable).with_name("py-spy")), "record", "--gil", "--nonblocking"]
        spy += ["-f", "raw", "-r", str(RATE), "-o", samples.name, "-p", str(os.getpid())]
        with subprocess.Popen([*spy, "-d", str(limit)], stdout=subprocess.DEVNULL) as sampler:
            time.sleep(0.5)
            one = _seconds(work, 1)
            if sampler.poll() is not None:
                sys.exit("py-spy ended before the job did: raise --limit")
        locked = sum(int(stack.rpartition(" ")[2]) for stack in samples) / RATE
    words = ROUNDS * sum(len(line.split()) for line in lines)
    print(f"{1e9 * one / words:.0f} ns a word, {1e9 * locked / words:.0f} under the GIL")
    gain = statistics.median(_seconds(work, 1) / _seconds(work, 2) for _ in range(5))
    print(f"Two threads are {gain:.2f} times as fast as one")


if __name__ == "__main__":
    typer.run(main)

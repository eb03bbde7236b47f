"""How long `train` takes to make its first step on a large corpus, and in how much memory.

    python python/benchmarks/large_corpus.py train.en train.de --pairs 450000 --pairs 4500000

The text is repeated to each size. The model is `tiny`, so that the corpus is what counts.
"""

import itertools
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from glat_fast.text.parallel import Files


def cost(*args: str | Path) -> str:
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "glat_fast", "train", *args])
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("train failed")
    return f"{time.perf_counter() - start:.0f} s, {usage.ru_maxrss / 1024:,.0f} MB"


def main(source: Path, target: Path, pairs: Annotated[list[int], typer.Option()]) -> None:
    sides = Files(source, target).read("utf-8")
    print(f"| Pairs | A new run | `--resume` | Tokenised, on disk |\n{'|---' * 4}|")
    for count in pairs:
        with TemporaryDirectory() as temporary:
            src, tgt, out = (Path(temporary, name) for name in ("src", "tgt", "out"))
            for path, lines in zip((src, tgt), sides, strict=True):
                with path.open("w", encoding="utf-8") as file:
                    file.writelines(
                        f"{x}\n" for x in itertools.islice(itertools.cycle(lines), count)
                    )
            args = "--src", src, "--tgt", tgt, "--out", out
            new, resumed = cost(*args, "--steps=1"), cost(*args, "--steps=2", "--resume")
            size = sum(path.stat().st_size for path in (out / "resume").iterdir())
            print(f"| {count:,} | {new} | {resumed} | {size / 2**20:,.0f} MB |", flush=True)


if __name__ == "__main__":
    typer.run(main)

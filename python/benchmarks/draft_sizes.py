"""Milliseconds for a sentence at each draft size and batch size, beside the engine's own choice.

python python/benchmarks/draft_sizes.py newstest2013.en --rows 1 --rows 2 --rows 4 --rows 8
"""

import statistics
import time
from pathlib import Path
from typing import Annotated

import typer

from glat_fast import Translator

SIZES = (0, 1, 3, 7, 15, None)


def main(
    source: Path,
    rows: Annotated[list[int] | None, typer.Option(help="Sentences in a call.")] = None,
    lines: Annotated[int, typer.Option(help="At least so many for each figure.")] = 24,
    rounds: int = 3,
    model: str | None = None,
    drafter: str | None = None,
    precision: str | None = None,
) -> None:
    translator = Translator.load(model, precision=precision, drafter=drafter)
    text = source.read_text("utf-8").rstrip("\n").split("\n")
    names = [f"`--draft {size}`" for size in SIZES[:-1]]
    print(f"| Sentences in a call | {' | '.join(names)} | The default |\n{'|---' * 7}|")
    for count in rows or (1, 2, 3, 4, 8):
        total = count * -(-lines // count)
        chosen = (text * -(-total // len(text)))[:: max(1, len(text) // total)][:total]
        seconds = dict.fromkeys(SIZES, 0.0)
        for first in range(0, total, count):
            taken = {size: list[float]() for size in SIZES}
            for size in SIZES * (1 + rounds):  # in turns, and the first time to warm up
                start = time.perf_counter()
                translator.translate(chosen[first : first + count], draft=size, retry=False)
                taken[size].append(time.perf_counter() - start)
            for size in SIZES:
                seconds[size] += statistics.median(taken[size][1:])
        cells = (f"{1000 * each / total:.3g}" for each in seconds.values())
        print(f"| {count} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    typer.run(main)

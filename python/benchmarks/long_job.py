"""Times `glat-fast translate` from file to file at several sizes, and one sentence in Python.

python python/benchmarks/long_job.py --text english.txt    # the bundled model, on it repeated
python python/benchmarks/long_job.py --untrained base      # on made-up words, with no data at all
"""

import itertools
import os
import random
import statistics
import string
import sys
import tempfile
import time
from pathlib import Path
from typing import Annotated

import typer


def made_up_text() -> list[str]:
    """Sentences as long as those of news, whose words follow Zipf's law."""
    rng = random.Random(0)
    words = [
        "".join(rng.choices(string.ascii_lowercase, k=rng.randint(2, 8))) for _ in range(60000)
    ]
    weights = list(itertools.accumulate(1 / rank for rank in range(1, len(words) + 1)))
    sizes = (rng.randint(5, 35) for _ in range(20000))
    return [" ".join(rng.choices(words, cum_weights=weights, k=size)) for size in sizes]


def run(*args: object) -> tuple[float, int]:
    """A command's seconds, and its peak resident bytes."""
    command, start = [sys.executable, "-m", "glat_fast", *map(str, args)], time.perf_counter()
    _, status, usage = os.wait4(os.posix_spawn(sys.executable, command, os.environ), 0)
    if status:
        raise typer.Exit(1)
    return time.perf_counter() - start, 1024 * usage.ru_maxrss


def write(path: Path, sentences: list[str], count: int) -> int:
    """Returns the number of words."""
    words = 0
    with path.open("w", encoding="utf-8") as file:
        for line in itertools.islice(itertools.cycle(sentences), count):
            file.write(f"{line}\n")
            words += len(line.split())
    return words


def latency(model: Path | None, sentences: list[str], retry: bool) -> float:
    from glat_fast import Translator

    translator, seconds = Translator.load(model), []
    for line in sentences * 3:  # a GPU has captured its graphs before the last round
        start = time.perf_counter()
        translator.translate([line], retry=retry)
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds[-len(sentences) :])


def main(
    text: Path | None = None,
    model: Path | None = None,
    untrained: Annotated[str | None, typer.Option(help="A preset, in place of --model.")] = None,
    lines: Annotated[list[int], typer.Option()] = [100_000, 1_000_000],  # noqa: B006
) -> None:
    sentences = text.read_text("utf-8").rstrip("\n").split("\n") if text else made_up_text()
    with tempfile.TemporaryDirectory() as work:
        source, output = Path(work, "in"), Path(work, "out")
        if untrained:
            write(source, sentences, len(sentences))
            model, pairs = Path(work, "model"), ("--src", source, "--tgt", source)
            run("train", *pairs, "--preset", untrained, "--steps", 0, "--out", model)
        chosen = ("--model", model) if model else ()
        flags = ["--no-retry"] * bool(untrained)  # all that it writes would fail its check
        print("| Lines | Seconds, start-up included | Source words/s | Peak memory, MB |")
        print("|---" * 4 + "|")
        for count in lines:
            words = write(source, sentences, count)
            seconds, peak = run("translate", *chosen, *flags, "--input", source, "--output", output)
            cells = f"{count:,} | {seconds:.1f} | {words / seconds:,.0f} | {peak / 1e6:.0f}"
            print(f"| {cells} |", flush=True)
        print(f"\nOne sentence: {1e3 * latency(model, sentences[:100], not untrained):.2f} ms")


if __name__ == "__main__":
    typer.run(main)

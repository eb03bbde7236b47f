"""One pass's speed and quality at several shares of its arithmetic, on a CPU.

    python python/benchmarks/pruning.py newstest2013.en newstest2013.de whole keep-0.6 keep-0.4

The first model is the one that the others were pruned from.
"""

import logging
import statistics
import time
from pathlib import Path

import typer
from support import plots, reading

from glat_fast import Translator
from glat_fast.text.parallel import Files
from glat_fast.training.cutting import multiply_adds


def main(
    source: Path,
    reference: Path,
    models: list[str],
    plot: Path | None = None,
    every: int = 3,
    rounds: int = 3,
) -> None:
    logging.disable()
    lines, references = (side[::every] for side in Files(source, reference).read("utf-8"))
    translators = {name: Translator.load(name, "cpu") for name in models}
    seconds, outputs = {name: list[float]() for name in models}, {}
    for _ in range(rounds):
        for name, translator in translators.items():
            start = time.perf_counter()
            outputs[name] = translator.translate(lines, one_pass=True)
            seconds[name].append(time.perf_counter() - start)
    reader, words = reading.Reader(lines, references), sum(len(line.split()) for line in lines)
    whole, rows = multiply_adds(translators[models[0]].model.config), {}
    print(f"| Model | Share | Words/s | BLEU | chrF | Broken | Lost |\n{'|---' * 7}|")
    for name, translator in translators.items():
        rows[name] = row = reader.scores(outputs[name])
        row["words"] = words / statistics.median(seconds[name])
        speed = f"{multiply_adds(translator.model.config) / whole:.2f} | {row['words']:,.0f}"
        quality = "{bleu:.1f} | {chrf:.1f} | {broken:.1f}% | {lost:.1f}%".format(**row)
        print(f"| {name} | {speed} | {quality} |")
    if plot:
        plots.draw_pruning(rows, plot)


if __name__ == "__main__":
    typer.run(main)

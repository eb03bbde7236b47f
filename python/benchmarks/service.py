"""Callers in threads of their own, with one sentence each, beside one batch and a lone caller.

python python/benchmarks/service.py newstest2014.en
"""

import logging
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import typer

from glat_fast import Translator


def _row(translator: Translator, lines: list[str], callers: int, one_pass: bool) -> list[float]:
    def call(line: str) -> float:
        start = time.perf_counter()
        translator.translate([line], one_pass=one_pass)
        return 1000 * (time.perf_counter() - start)

    start = time.perf_counter()
    translator.translate(lines, one_pass=one_pass)
    middle = time.perf_counter()
    with ThreadPoolExecutor(callers) as pool:
        waits = [*pool.map(call, lines)]
    share = 100 * (middle - start) / (time.perf_counter() - middle)
    return [share, *np.percentile(waits, [50, 99]), float(np.median([*map(call, lines[::8])]))]


def main(source: Path, callers: int = 32, every: int = 6, rounds: int = 3) -> None:
    logging.disable()
    translator, lines = Translator.load(), source.read_text("utf-8").splitlines()[::every]
    columns = "Share of the batch rate | Median, ms | 99th percentile | A lone caller's median"
    print(f"| Mode | {columns} |\n{'|---' * 5}|")
    for name, one_pass in (("Default", False), ("`--one-pass`", True)):
        rows = [_row(translator, lines, callers, one_pass) for _ in range(rounds)]
        print("| {} | {:.0f}% | {:.0f} | {:.0f} | {:.1f} |".format(name, *np.median(rows, 0)))


if __name__ == "__main__":
    typer.run(main)

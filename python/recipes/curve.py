"""Adds a run's validations to the bundled model's learning curve, and draws the curve.

    pip install -e '.[compare]'
    python python/recipes/curve.py docs/curve.csv RUN --cores 2

The run must have gone on from the last one in the table. The plot goes beside the table.
"""

import csv
import itertools
import sys
from pathlib import Path
from typing import Annotated, NamedTuple

import typer
from matplotlib import pyplot


class Point(NamedTuple):
    run: str
    step: int
    core_hours: float  # of this run and all before it
    valid_bleu: float


def read(table: Path) -> list[Point]:
    if not table.exists():
        return []
    with table.open(newline="") as file:
        _, *rows = csv.reader(file)
    return [Point(run, int(step), float(hours), float(bleu)) for run, step, hours, bleu in rows]


def validations(run: Path, cores: int, before: float) -> list[Point]:
    with (run / "metrics.csv").open(newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["valid_bleu"]]
    hours = [round(before + cores * float(row["minutes"]) / 60, 3) for row in rows]
    return [
        Point(run.name, int(row["step"]), spent, round(float(row["valid_bleu"]), 2))
        for row, spent in zip(rows, hours, strict=True)
    ]


def draw(points: list[Point], path: Path) -> None:
    figure, panel = pyplot.subplots(figsize=(7, 3.4), layout="constrained")
    for name, own in itertools.groupby(points, lambda point: point.run):
        panel.plot(*zip(*(point[2:] for point in own), strict=True), marker=".", label=name)
    panel.set(xlabel="Core-hours", ylabel="Valid BLEU, greedy", xlim=0)
    panel.grid(alpha=0.3)
    panel.legend(title="Run", loc="lower right")
    with pyplot.rc_context({"svg.fonttype": "none", "svg.hashsalt": ""}):
        figure.savefig(path, metadata={"Date": None})


def main(
    table: Path, run: Path, cores: Annotated[int, typer.Option(min=1, help="That the run had.")]
) -> None:
    points = read(table)
    if any(point.run == run.name for point in points):
        sys.exit(f"{table} already has a run called {run.name}")
    if not (new := validations(run, cores, points[-1].core_hours if points else 0)):
        sys.exit(f"{run} has not been validated")
    with table.open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([Point._fields, *points, *new])
    draw(points + new, table.with_suffix(".svg"))


if __name__ == "__main__":
    typer.run(main)

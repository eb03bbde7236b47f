"""Draws quality against speed."""

import itertools
from pathlib import Path
from typing import Any

from matplotlib import pyplot, ticker

QUALITIES = {"chrf": "chrF", "broken": "With a broken word, %", "lost": "With lost meaning, %"}
FAMILIES = {  # by a part of a row's name
    "CTranslate2": "C3",
    "t5-base": "C4",
    "tolerance": "C2",
    "one-pass": "C1",
    "reranker": "C5",
    "": "C0",
}


def draw_headline(rows: dict[str, dict[str, float]], path: Path) -> None:
    """Each measure of quality against speed, in batches and for one sentence."""
    figure = pyplot.figure(figsize=(10, 6.5), layout="constrained")
    panels = figure.subplots(len(QUALITIES), 2, sharex="col", sharey="row")
    for (batches, alone), (key, label) in zip(panels, QUALITIES.items(), strict=True):
        for (name, row), marker in zip(rows.items(), itertools.cycle("os^DvP")):
            colour = next(colour for part, colour in FAMILIES.items() if part in name)
            style = {"marker": marker, "color": colour, "alpha": 0.85}
            batches.scatter(row["words"], row[key], label=name.replace("`", ""), **style)
            alone.scatter(1000 / row["ms"], row[key], **style)
        batches.set_ylabel(label)
        for panel in (batches, alone):
            panel.grid(alpha=0.3)
    batches.set(xlabel="Words a second, in batches", xlim=0)
    alone.set(xlabel="Sentences a second, one at a time", xscale="log")
    alone.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
    alone.xaxis.set(major_formatter="{x:g}", minor_formatter=ticker.NullFormatter())
    figure.legend(*batches.get_legend_handles_labels(), loc="outside right center", fontsize=8)
    _save(figure, path)


def draw_pruning(rows: dict[str, dict[str, float]], path: Path) -> None:
    """chrF against speed in batches."""
    figure, panel = pyplot.subplots(figsize=(7, 4), layout="constrained")
    for name, row in rows.items():
        point = row["words"], row["chrf"]
        panel.scatter(*point, color="C1")
        panel.annotate(name, point, (0, 6), textcoords="offset points", ha="center", fontsize=8)
    panel.margins(0.15)
    panel.set(xlabel="Words a second, in batches", ylabel="chrF", xlim=0)
    panel.grid(alpha=0.3)
    _save(figure, path)


def _save(figure: Any, path: Path) -> None:
    with pyplot.rc_context({"svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None})

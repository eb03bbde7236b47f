"""Draws quality against speed, and BLEU by sentence length."""

import itertools
import statistics
from pathlib import Path
from typing import Any

from matplotlib import pyplot, ticker

from support.rounds import MODES

BY_LENGTH = ("Teacher", "NAT", "GLAT", "CTC", "GLAT + CTC", "Mask-Predict, 4 passes")
COLOURS = {  # by the start of a row's name
    "Teacher": "black",
    "NAT": "tab:red",
    "GLAT + CTC": "tab:blue",
    "GLAT": "tab:orange",
    "CTC": "tab:purple",
    "Mask-Predict": "tab:green",
    "DAG": "tab:brown",
}
MARKERS = "os^D"
QUALITIES = {"chrf": "chrF", "broken": "With a broken word, %", "lost": "With lost meaning, %"}
FAMILIES = {  # by a part of a row's name
    "CTranslate2": "C3",
    "t5-base": "C4",
    "tolerance": "C2",
    "one-pass": "C1",
    "reranker": "C5",
    "": "C0",
}


def draw(results: dict[str, Any], folder: Path) -> None:
    pyplot.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": ""}
    pyplot.rcParams |= {"axes.spines.top": False, "axes.spines.right": False}
    for name, figure in (("speed", _against_speed(results)), ("length", _by_length(results))):
        figure.savefig(folder / f"bleu-{name}.svg", metadata={"Date": None})


def _colour(name: str) -> str:
    return next(colour for start, colour in COLOURS.items() if name.startswith(start))


def _against_speed(results: dict[str, Any]) -> Any:
    figure, panels = pyplot.subplots(1, 2, figsize=(10, 3.8), sharey=True, layout="constrained")
    for panel, mode in zip(panels, MODES, strict=True):
        colours: list[str] = []
        for name, row in results["rows"].items():
            marker = MARKERS[colours.count(colour := _colour(name)) % len(MARKERS)]
            colours.append(colour)
            point = statistics.median(row[mode]), row["bleu"]
            panel.scatter(*point, color=colour, marker=marker, label=name)
        panel.set(title=mode, xlabel="sentences a second", xscale="log")
        panel.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
        panel.xaxis.set(major_formatter="{x:,.0f}", minor_formatter=ticker.NullFormatter())
        panel.grid(alpha=0.3)
    panels[0].set_ylabel("BLEU on Multi30k test")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right", frameon=False)
    return figure


def _by_length(results: dict[str, Any]) -> Any:
    figure, panel = pyplot.subplots(figsize=(7, 3.2), layout="constrained")
    labels = [f"{words}\n({n} sentences)" for words, n in results["sentences_by_length"].items()]
    for name in BY_LENGTH:
        scores = results["rows"][name]["bleu_by_length"].values()
        panel.plot(labels, list(scores), marker="o", color=_colour(name), label=name)
    panel.set(xlabel="words in the source", ylabel="BLEU on Multi30k test")
    figure.legend(loc="outside right", frameon=False)
    return figure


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
    with pyplot.rc_context({"svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None})

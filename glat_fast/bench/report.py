"""Results as a table, as JSON and as a plot."""

import json
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Column, Table

from glat_fast.bench.contest import Contest, Entry
from glat_fast.bench.machine import Machine

FORMAT_VERSION = 2  # 1 lacks `version`, `shape`, `samples` and the time of each pass


def print_json(machine: Machine, contests: list[Contest]) -> None:
    results = [asdict(contest) for contest in contests]
    whole = {"format_version": FORMAT_VERSION, "version": version("glat-fast")}
    print(json.dumps(whole | {"machine": asdict(machine), "results": results}, indent=1))


def print_table(machine: Machine, contests: list[Contest]) -> None:
    print(
        f"{_hardware(machine)}: {machine.bytes_per_second / 1e9:.1f} GB/s, "
        f"{machine.multiply_adds_per_second / 1e9:.0f} G multiply-adds/s"
    )
    figures = ["ms", "Spread", "Forward", "Backward", *["In a graph, ms"] * bool(machine.gpu)]
    figures += "Our speed-up", "Peak MB"
    columns = (Column(name, justify="right") for name in figures)
    table = Table("Op", "Shape", "Run by", *columns, "Share of the limit", box=box.MARKDOWN)
    for contest in contests:
        for entry in contest.entries:
            cells = ["wrong" if entry.wrong else "failed"]
            if entry.seconds:
                speed_up = _speed_up(contest, entry)
                cells = [
                    _ms(entry.seconds),
                    f"{entry.spread:.0%}",
                    _ms(entry.forward_seconds),
                    _ms(entry.backward_seconds),
                    *[_ms(entry.graph_seconds)] * bool(machine.gpu),
                    f"{speed_up:.2f}" if speed_up else "",
                    f"{(entry.peak_bytes or 0) / 1e6:.1f}",
                    f"{entry.share:.1%} of {contest.limit}",
                ]
            table.add_row(contest.op, _shape(contest), entry.name, *cells)
    Console(width=200).print(table)


def draw(machine: Machine, contests: list[Contest], path: Path) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    bars = [
        (f"{contest.op}, {_shape(contest)}", peer.name, speed_up)
        for contest in contests
        if (peer := contest.fastest_peer()) and (speed_up := _speed_up(contest, peer))
    ]
    figure = Figure(figsize=(9, 1.2 + 0.22 * len(bars)), layout="constrained")
    panel = figure.subplots()
    drawn = panel.barh(range(len(bars)), [ratio - 1 for *_, ratio in bars], left=1)
    panel.bar_label(drawn, [f" {ratio:.1f} x {peer} " for _, peer, ratio in bars], fontsize=8)
    panel.set_yticks(range(len(bars)), [label for label, *_ in bars], fontsize=8)
    panel.set(xscale="log", xlabel="Speed over the fastest peer", title=_hardware(machine))
    panel.margins(x=0.25, y=0.01)
    panel.invert_yaxis()
    with rc_context({"svg.fonttype": "none"}):
        figure.savefig(path)


def _hardware(machine: Machine) -> str:
    name = machine.gpu or f"{machine.cpu} ({machine.isa}), {machine.threads} threads"
    return f"{name}, {machine.precision}"


def _shape(contest: Contest) -> str:
    targets = "" if contest.targets is None else f", S = {contest.targets}"
    return " x ".join(map(str, contest.sizes)) + targets


def _ms(seconds: float | None) -> str:
    return f"{1e3 * seconds:.3f}" if seconds else ""


def _speed_up(contest: Contest, entry: Entry) -> float | None:
    default = contest.entries[0].seconds
    return entry.seconds / default if entry.seconds and default else None

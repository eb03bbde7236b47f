"""Times our `base` beside t5-small in tuned CTranslate2, from text to text.

    pip install -e '.[compare]'
    python python/benchmarks/compare.py newstest2014.en newstest2014.de

The two are of equal size, not of equal quality: our weights are untrained.
"""

import os
import statistics
from pathlib import Path
from typing import Annotated

import typer
from support.rounds import BATCHES, MODES, SINGLE, Contender, Speeds, tuned_peer

PEER = "CTranslate2"


def report(speeds: Speeds, work: dict[str, float], best_rate: float) -> None:
    columns = [f"{mode}, {what}" for mode in MODES for what in ("sentences/s", "speed-up")]
    print(f"\n| | {' | '.join(columns)} | Share of the best int8 rate |\n{'|---' * 6}|")
    for name in speeds[BATCHES]:
        cells = [name]
        for mode in MODES:
            runs, theirs = speeds[mode][name], statistics.median(speeds[mode][PEER])
            speed = statistics.median(runs)
            cells += [f"{speed:.1f} ({min(runs):.1f}-{max(runs):.1f})", f"{speed / theirs:.2f}"]
        rate = work.get(name, 0) * statistics.median(speeds[BATCHES][name])
        print(f"| {' | '.join(cells)} | {f'{rate / best_rate:.0%}' if rate else ''} |")


def draw(speeds: Speeds, path: Path) -> None:
    from matplotlib import pyplot

    pyplot.rcParams["svg.fonttype"] = "none"
    figure, panels = pyplot.subplots(1, 2, figsize=(9, 2.4), sharey=True, layout="constrained")
    for panel, mode in zip(panels, MODES, strict=True):
        medians = {name: statistics.median(runs) for name, runs in speeds[mode].items()}
        colours = ["grey" if name == PEER else "tab:blue" for name in medians]
        panel.bar_label(panel.barh(list(medians), medians.values(), color=colours), fmt=" %.0f")
        panel.set(title=mode, xlabel="sentences a second")
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].invert_yaxis()
    figure.suptitle("Equal size, not equal quality: base against t5-small, both in int8")
    figure.savefig(path, metadata={"Date": None})


def main(
    source: Path,
    target: Annotated[Path, typer.Argument(help="Its translation, to build the shortlist from.")],
    cache: Annotated[Path, typer.Option(help="Where the models are kept.")] = Path("build/compare"),
    cores: int = len(os.sched_getaffinity(0)),
    rounds: int = 3,
    every: Annotated[int, typer.Option(help="Use only every Nth line.")] = 1,
    plot: Path | None = None,
) -> None:
    from support import contenders, peer

    lines = source.read_text("utf-8").rstrip("\n").split("\n")[::every]
    texts = {BATCHES: lines, SINGLE: lines[:: max(1, len(lines) // 100)]}
    cache.mkdir(parents=True, exist_ok=True)
    peer.convert(cache / "peer")
    t5, peers = peer.Model(cache / "peer", peer.tokenizer_path(), peer.PROMPT), {}
    for mode in MODES:
        peers[mode], tuning = tuned_peer(t5, cores, mode, texts[mode])
        print(f"{mode}: the peer runs with {tuning}")
    lengths = dict(zip(lines, map(len, peers[BATCHES].call("tokens", lines)), strict=True))
    ours = {}
    for index, name in enumerate(contenders.FLAGS):
        folder = cache / f"ours{index}"
        contenders.build(name, folder, source, target, peer.tokenizer_path())
        ours[name] = Contender("support.contenders", "Ours", folder, cores, lengths)
    work = {name: one.call("multiply_adds", lines) / len(lines) for name, one in ours.items()}

    speeds: Speeds = {mode: {name: [] for name in (PEER, *ours)} for mode in MODES}
    for _ in range(rounds):
        for mode in MODES:
            for name, one in {PEER: peers[mode], **ours}.items():
                speeds[mode][name].append(one.speed(mode, texts[mode]))
    rates = contenders.int8_rates(cores)
    print("G multiply-adds a second:", ", ".join(f"{k} {v / 1e9:.0f}" for k, v in rates.items()))
    report(speeds, work, max(rates.values()))
    if plot:
        draw(speeds, plot)


if __name__ == "__main__":
    typer.run(main)

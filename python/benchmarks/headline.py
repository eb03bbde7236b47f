"""The bundled model's modes beside t5-small in tuned CTranslate2, from text to text.

pip install -e '.[compare]' && apt-get install hunspell hunspell-de-de
python python/benchmarks/headline.py newstest2014.en newstest2014.de --plot docs/headline.svg
Add --informal wmt22.en wmt22.de for a second table, of quality on chats, listings and posts.
"""

import json
import os
import statistics
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import typer
from support.rounds import BATCHES, SINGLE, Contender, tuned_peer

TEACHER, PEER = "google-t5/t5-small", "t5-small in CTranslate2"
ALONE = 40  # lines, evenly spread
QUALITY = {"bleu": "BLEU", "chrf": "chrF", "broken": "Broken", "lost": "Lost"}
QUALITY |= {"invented": "Invented", "english": "English"}
WITHOUT_VNNI = {
    "GLAT_FAST_ISA": "avx2",
    "CT2_FORCE_CPU_ISA": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}


class System(NamedTuple):
    search: dict[str, Any]
    loading: dict[str, Any] = {}  # noqa: RUF012
    layers: int | None = None  # of a student that has its teacher's weights, and no training


_BASE, _BASE_ROW = (
    {"path": "google-t5/t5-base", "drafter": "default"},
    "t5-base, `--drafter default`",
)
SYSTEMS = {
    "Default": System({}),
    "`--draft 0`": System({"draft": 0}),
    "`--no-shortlist`": System({}, {"shortlist": False}),
    **{f"`--tolerance {nats}`": System({"tolerance": nats}) for nats in (1, 2, 4)},
    "`--one-pass`": System({"one_pass": True}),
    "`--one-pass --beam 1`": System({"one_pass": True, "beam": 1}),
    "`--reranker default --beam 8`": System({"reranker": "default", "beam": 8}),
    "One pass with all t5-small's layers and pieces": System({"retry": False}, layers=6),
    _BASE_ROW: System({}, _BASE),
    "t5-base, `--draft 0`": System({"draft": 0}, _BASE),
}
SAME_TEXT = {"`--draft 0`": "Default", "t5-base, `--draft 0`": _BASE_ROW}


class Ours:
    def __init__(self, name: str, cores: int) -> None:
        import torch

        from glat_fast import Translator
        from glat_fast.store import loading
        from glat_fast.training import student

        torch.set_num_threads(cores)
        system, cpu = SYSTEMS[name], torch.device("cpu")
        if system.layers:
            frames = loading.read(None).config.upsampling  # as many as the bundled model has
            teacher, shape = loading.read(TEACHER), {"decoder_layers": system.layers}
            config = student.student_config(teacher.config, shape | {"upsampling": frames})
            parts = student.student(teacher, config, None, 1, None)
            self._translator = Translator.of(parts, cpu, "int8")
        else:
            self._translator = Translator.load(device=cpu, precision="int8", **system.loading)
        self._search = dict(system.search)
        if "reranker" in self._search:
            self._search["reranker"] = self._translator

    def translate(self, lines: list[str]) -> list[str]:
        return self._translator.translate(lines, **self._search)


def _sides(
    names: list[str], texts: dict[str, list[str]], cache: Path, cores: int
) -> dict[str, Any]:
    """For each row and mode, what runs it. The peer is tuned for each."""
    from support import peer

    peer.convert(cache / "peer")
    t5 = peer.Model(cache / "peer", peer.tokenizer_path(), peer.PROMPT)
    tuned = {mode: tuned_peer(t5, cores, mode, text) for mode, text in texts.items()}
    print(f"The peer runs with { {mode: tuning for mode, (_, tuning) in tuned.items()} }\n")
    ours = {
        name: dict.fromkeys(texts, Contender("headline", "Ours", name, cores)) for name in names
    }
    return {PEER: {mode: one for mode, (one, _) in tuned.items()}} | ours


def _speeds(sides: dict[str, Any], texts: dict[str, list[str]], rounds: int) -> dict[str, Any]:
    runs = {(name, mode): list[tuple[float, list[str]]]() for mode in texts for name in sides}
    for _ in range(rounds):
        for (name, mode), timed in runs.items():
            timed.append(sides[name][mode].timed(mode, texts[mode]))
    for (name, mode), timed in runs.items():
        typer.echo(f"{name}, {mode}: {[round(rate, 2) for rate, _ in timed]} a second", err=True)
        same = runs.get((SAME_TEXT.get(name, name), mode), timed)
        assert timed[0][1] == same[0][1], f"{name} writes other text"
    words = statistics.mean(len(line.split()) for line in texts[BATCHES])
    rates = {key: statistics.median(rate for rate, _ in timed) for key, timed in runs.items()}
    return {
        name: {
            "words": words * rates[name, BATCHES],
            "ms": 1000 / rates[name, SINGLE],
            "mb": side[BATCHES].peak_bytes() / 1e6,
        }
        for name, side in sides.items()
    }


def _quality(row: dict[str, float]) -> str:
    cells = [
        f"{row[key]:.1f}{'%' * (n > 1)}" if key in row else "" for n, key in enumerate(QUALITY)
    ]
    return " | ".join(cells)


def _print(rows: dict[str, dict[str, float]]) -> None:
    columns = f"{' | '.join(QUALITY.values())} | Words/s in batches | Speed-up"
    print(f"| Model | {columns} | One sentence, ms | Speed-up | Peak MB |\n{'|---' * 12}|")
    for name, row in rows.items():
        batches = f"{row['words']:,.0f} | {row['words'] / rows[PEER]['words']:.2f}"
        alone = f"{row['ms']:.1f} | {rows[PEER]['ms'] / row['ms']:.1f}"
        print(f"| {name} | {_quality(row)} | {batches} | {alone} | {row['mb']:,.0f} |")


def _read(*paths: Path) -> list[list[str]]:
    return [path.read_text("utf-8").rstrip("\n").split("\n") for path in paths]


def _scores(
    sides: dict[str, Any], source: Path, reference: Path, kept: Path | None
) -> dict[str, dict[str, float]]:
    """Of each row that has a trained model."""
    from support import reading

    lines, references = _read(source, reference)
    reader, found = reading.Reader(lines, references), {}
    known = json.loads(kept.read_bytes()) if kept and kept.exists() else {}
    for name, side in sides.items():
        if name not in SYSTEMS or not SYSTEMS[name].layers:
            if (key := f"{SAME_TEXT.get(name, name)} on {source}") not in known:
                known[key] = reader.scores(side[BATCHES].call("translate", lines))
            found[name] = known[key]
        if kept:
            kept.write_text(json.dumps(known, indent=1))
    return found


def main(
    source: Path,
    reference: Path,
    plot: Path | None = None,
    informal: Annotated[
        tuple[Path, Path] | None, typer.Option(help="A source and its reference, to score as well.")
    ] = None,
    only: Annotated[list[str] | None, typer.Option(help="The rows whose names hold this.")] = None,
    every: Annotated[int, typer.Option(help="Time only every Nth line. All are scored.")] = 8,
    rounds: int = 3,
    vnni: Annotated[bool, typer.Option(help="Without it, both sides keep to AVX2.")] = True,
    cache: Annotated[Path, typer.Option(help="Where the peer is kept.")] = Path("build/compare"),
    scores: Annotated[
        Path | None, typer.Option(help="JSON that keeps each row's quality, for later runs.")
    ] = None,
    cores: int = len(os.sched_getaffinity(0)),
) -> None:
    os.environ |= {} if vnni else WITHOUT_VNNI
    from support import plots

    (lines,) = _read(source)
    texts = {BATCHES: lines[::every], SINGLE: lines[:: max(1, len(lines) // ALONE)]}
    cache.mkdir(parents=True, exist_ok=True)
    names = [name for name in SYSTEMS if not only or any(part in name for part in only)]
    sides = _sides(names, texts, cache, cores)
    rows = _speeds(sides, texts, rounds)
    for name, quality in _scores(sides, source, reference, scores).items():
        rows[name] |= quality
    _print(rows)
    if informal:
        print(f"\n| On informal text | {' | '.join(QUALITY.values())} |\n{'|---' * 7}|")
        for name, quality in _scores(sides, *informal, scores).items():
            print(f"| {name} | {_quality(quality)} |")
    if plot:
        plots.draw_headline({name: row for name, row in rows.items() if "bleu" in row}, plot)


if __name__ == "__main__":
    typer.run(main)

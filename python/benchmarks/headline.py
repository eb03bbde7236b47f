"""The bundled model beside its teacher, in our engine and in tuned CTranslate2, from text to text.

pip install -e '.[compare]'
python python/benchmarks/headline.py newstest2014.en newstest2014.de --plot docs/headline.svg
"""

import json
import os
import statistics
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import typer
from sacrebleu.metrics import BLEU, CHRF
from support.rounds import BATCHES, SINGLE, Contender, tuned_peer

TEACHER, PEER = "google-t5/t5-small", "t5-small in CTranslate2, greedy"
PEERS = {PEER: 1, "t5-small in CTranslate2, beam 4": 4}
ALONE = 40  # lines, evenly spread
WITHOUT_VNNI = {
    "GLAT_FAST_ISA": "avx2",
    "CT2_FORCE_CPU_ISA": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}


class System(NamedTuple):
    model: str | None = None
    search: dict[str, Any] = {}  # noqa: RUF012
    shortlist: bool = True
    layers: int | None = None  # of a student that has its teacher's weights, and no training


SYSTEMS = {
    "t5-small in our engine, greedy": System(TEACHER),
    "t5-small in our engine, beam 4": System(TEACHER, {"beam": 4}),
    "Bundled, greedy": System(search={"beam": 1}),
    "Bundled, beam and language model": System(),
    "Bundled, reranked by t5-small": System(search={"reranker": TEACHER}),
    "Bundled, greedy, no shortlist": System(search={"beam": 1}, shortlist=False),
    "One pass with all t5-small's layers and pieces": System(TEACHER, layers=6),
}


class Ours:
    def __init__(self, name: str, cores: int) -> None:
        import torch

        from glat_fast import Translator
        from glat_fast.model import loading
        from glat_fast.training import student

        torch.set_num_threads(cores)
        system, cpu = SYSTEMS[name], torch.device("cpu")
        if system.layers:
            frames = loading.read(None).config.upsampling  # as many as the bundled model has
            shape, text = student.Shape(decoder_layers=system.layers, upsampling=frames), Any
            parts = student.student(loading.read(system.model), shape, None, 1, text)  # type: ignore[arg-type]
            self._translator = Translator.of(parts.network(), cpu, "int8")
        else:
            self._translator = Translator.load(
                system.model, cpu, "int8", shortlist=system.shortlist
            )
        self._search = dict(system.search)
        if "reranker" in self._search:
            self._search["reranker"] = Translator.load(self._search["reranker"], cpu, "int8")

    def translate(self, lines: list[str]) -> list[str]:
        return self._translator.translate(lines, **self._search)


def _quality(output: list[str], references: list[str]) -> dict[str, float]:
    score = (metric := BLEU()).corpus_score(output, [references], n_bootstrap=1000)
    bleu = json.loads(score.format(2, signature=str(metric.get_signature()), is_json=True))
    chrf = CHRF().corpus_score(output, [references]).score
    return {"bleu": bleu["score"], "interval": bleu.get("confidence_var", 0), "chrf": chrf}


def _print(rows: dict[str, dict[str, float]]) -> None:
    columns = "BLEU | chrF | Words/s in batches | Speed-up | One sentence, ms | Speed-up | Peak MB"
    print(f"| Model | {columns} |\n{'|---' * 8}|")
    for name, row in rows.items():
        quality = "{bleu:.1f} ± {interval:.1f} | {chrf:.1f}".format(**row) if "bleu" in row else "|"
        batches = f"{row['words']:,.0f} | {row['words'] / rows[PEER]['words']:.2f}"
        alone = f"{row['ms']:.1f} | {rows[PEER]['ms'] / row['ms']:.1f}"
        print(f"| {name} | {quality} | {batches} | {alone} | {row['mb']:,.0f} |")


def main(
    source: Path,
    reference: Path,
    plot: Path | None = None,
    only: Annotated[list[str] | None, typer.Option(help="The rows whose names hold this.")] = None,
    every: Annotated[int, typer.Option(help="Use only every Nth line.")] = 1,
    rounds: int = 3,
    vnni: Annotated[bool, typer.Option(help="Without it, both sides keep to AVX2.")] = True,
    cache: Annotated[Path, typer.Option(help="Where the peer is kept.")] = Path("build/compare"),
    cores: int = len(os.sched_getaffinity(0)),
) -> None:
    os.environ |= {} if vnni else WITHOUT_VNNI
    from support import peer, plots

    lines, references = (
        path.read_text("utf-8").rstrip("\n").split("\n")[::every] for path in (source, reference)
    )
    texts = {BATCHES: lines, SINGLE: lines[:: max(1, len(lines) // ALONE)]}
    cache.mkdir(parents=True, exist_ok=True)
    peer.convert(cache / "peer")
    t5, sides = peer.Model(cache / "peer", peer.tokenizer_path(), peer.PROMPT), {}
    tunings = {mode: tuned_peer(t5, cores, mode, text)[1] for mode, text in texts.items()}
    print(f"The peer runs with {tunings}\n", flush=True)
    for name in (*PEERS, *SYSTEMS):
        if name != PEER and only and not any(part in name for part in only):
            continue
        if name in SYSTEMS:
            sides[name] = dict.fromkeys(texts, Contender("headline", "Ours", name, cores))
            continue
        sides[name] = {}
        for mode, tuning in tunings.items():
            sides[name][mode] = one = Contender("support.peer", "Peer", t5, cores, tuning.library)
            one.call("tune", tuning._replace(beam=PEERS[name]))

    runs = {(name, mode): list[tuple[float, list[str]]]() for name in sides for mode in texts}
    for _ in range(rounds):
        for (name, mode), timed in runs.items():
            timed.append(sides[name][mode].timed(mode, texts[mode]))
    rows, words = {}, statistics.mean(len(line.split()) for line in lines)
    for name, side in sides.items():
        speed = {mode: statistics.median(rate for rate, _ in runs[name, mode]) for mode in texts}
        rows[name] = {"words": words * speed[BATCHES], "ms": 1000 / speed[SINGLE]}
        rows[name]["mb"] = side[BATCHES].peak_bytes() / 1e6
        if name in PEERS or not SYSTEMS[name].layers:
            rows[name] |= _quality(runs[name, BATCHES][0][1], references)
    _print(rows)
    if plot:
        plots.draw_headline(
            {n: r for n, r in rows.items() if "bleu" in r and "no s" not in n}, plot
        )


if __name__ == "__main__":
    typer.run(main)

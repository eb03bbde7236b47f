"""The BLEU and speed of each way to decode the models that recipes/multi30k.py trained."""

import json
import operator
import statistics
from pathlib import Path
from typing import Any, NamedTuple

import torch
import typer
from sacrebleu.metrics import BLEU
from support.rounds import BATCHES, MODES, SINGLE, Contender, tuned_peer

from glat_fast import Translator
from glat_fast.text.parallel import Files

PEER = "Teacher in CTranslate2"
ROUNDS, BATCH_REPEATS, EVERY_ALONE = 3, 2, 20
SOURCE_WORDS = {"to 9": range(10), "10-12": range(10, 13), "13-16": range(13, 17)}
SOURCE_WORDS["from 17"] = range(17, 10**6)


class System(NamedTuple):
    model: str
    search: dict[str, Any] = {}  # noqa: RUF012
    shortlist: bool = False
    precision: str = "int8"


SYSTEMS = {
    "Teacher": System("at"),
    "Teacher, fp32": System("at", precision="fp32"),
    "Teacher, beam 4": System("at", {"beam": 4}),
    "NAT": System("nat"),
    "GLAT": System("glat"),
    "GLAT + NPD, by itself": System("glat", {"lengths": 7}),
    "GLAT + NPD, by the teacher": System("glat", {"lengths": 7, "reranker": "at"}),
    "CTC": System("ctc"),
    "GLAT + CTC": System("glat-ctc"),
    "GLAT + CTC, shortlist": System("glat-ctc", shortlist=True),
    "GLAT + CTC, raw data": System("glat-ctc-raw"),
    "DAG, raw data": System("dag-raw"),
    "Mask-Predict, 1 pass": System("mask-predict", {"iterations": 1}),
    "Mask-Predict, 4 passes": System("mask-predict", {"iterations": 4}),
    "Mask-Predict, 10 passes": System("mask-predict", {"iterations": 10}),
}


class Ours:
    """Every system, on the CPU. `choose` says which one translates."""

    def __init__(self, runs: Path, cores: int) -> None:
        torch.set_num_threads(cores)
        self._loaded = {
            name: Translator.load(runs / one.model, "cpu", one.precision, shortlist=one.shortlist)
            for name, one in SYSTEMS.items()
        }

    def choose(self, name: str) -> None:
        self._translator, self._search = self._loaded[name], dict(SYSTEMS[name].search)
        if "reranker" in self._search:
            self._search["reranker"] = self._loaded["Teacher"]

    def translate(self, lines: list[str]) -> list[str]:
        return self._translator.translate(lines, **self._search)


def measure(data: Path, runs: Path, cores: int) -> dict[str, Any]:
    from support import export, peer

    valid, test = (
        Files(data / f"{s}.en", data / f"{s}.de").read("utf-8") for s in ("valid", "test")
    )
    texts = {BATCHES: test[0] * BATCH_REPEATS, SINGLE: test[0][::EVERY_ALONE]}
    export.to_ctranslate2(runs / "at", runs / "ctranslate2")
    teacher = peer.Model(runs / "ctranslate2", str(runs / "at" / "tokenizer.model"), "")
    tuned = {m: tuned_peer(teacher, cores, m, texts[m] * 4, ("int8", "float32")) for m in MODES}
    ours = Contender("multi30k_table", "Ours", runs, cores)

    def contender(name: str, mode: str) -> Contender:
        if name == PEER:
            return tuned[mode][0]
        ours.call("choose", name)
        return ours

    rows = {}
    for name in (PEER, *SYSTEMS):
        one = contender(name, BATCHES)
        on_valid = BLEU().corpus_score(one.call("translate", valid[0]), [valid[1]]).score
        rows[name] = _quality(one.call("translate", test[0]), *test)
        rows[name] |= {"valid_bleu": round(on_valid, 2), BATCHES: [], SINGLE: []}
    for _ in range(ROUNDS):
        for mode in MODES:
            for name, row in rows.items():
                row[mode].append(round(contender(name, mode).speed(mode, texts[mode]), 1))
    return {
        "peer": {mode: tuning._asdict() for mode, (_, tuning) in tuned.items()},
        "reference_repeats": _repeats(test[1]),
        "sentences_by_length": {label: len(at) for label, at in _by_length(test[0]).items()},
        "rows": rows,
    }


def write(results: dict[str, Any], path: Path) -> None:
    """As JSON to `path`, and as a table to standard output."""
    path.write_text(json.dumps(results, indent=1) + "\n")
    columns = [f"{mode}, {what}" for mode in MODES for what in ("sentences/s", "speed-up")]
    print(f"| Model | Valid BLEU | Test BLEU | Repeats | {' | '.join(columns)} |\n{'|---' * 8}|")
    for name, row in results["rows"].items():
        cells = [name, f"{row['valid_bleu']:.1f}", f"{row['bleu']:.1f} ± {row['interval']:.1f}"]
        cells.append(f"{row['repeats']:.1%}")
        for mode in MODES:
            speed, theirs = (statistics.median(r[mode]) for r in (row, results["rows"][PEER]))
            cells += [f"{speed:,.0f}", f"{speed / theirs:.2f}"]
        print(f"| {' | '.join(cells)} |")


def _quality(output: list[str], sources: list[str], references: list[str]) -> dict[str, Any]:
    metric = BLEU()
    score = metric.corpus_score(output, [references], n_bootstrap=1000)
    shown = json.loads(score.format(2, signature=str(metric.get_signature()), is_json=True))
    return {
        "bleu": shown["score"],
        "interval": shown.get("confidence_var", 0.0),  # left out at a BLEU of 0
        "signature": shown["signature"],
        "repeats": _repeats(output),
        "bleu_by_length": {
            label: round(BLEU().corpus_score(_pick(output, at), [_pick(references, at)]).score, 2)
            for label, at in _by_length(sources).items()
        },
    }


def _pick(lines: list[str], numbers: list[int]) -> list[str]:
    return [lines[i] for i in numbers]


def _by_length(sources: list[str]) -> dict[str, list[int]]:
    groups = {
        label: [i for i, line in enumerate(sources) if len(line.split()) in sizes]
        for label, sizes in SOURCE_WORDS.items()
    }
    return {label: numbers for label, numbers in groups.items() if numbers}


def _repeats(lines: list[str]) -> float:
    """The share of words that equal the word before them."""
    rows = [line.split() for line in lines]
    repeated = sum(sum(map(operator.eq, words, words[1:])) for words in rows)
    return round(repeated / max(1, sum(map(len, rows))), 4)


def main(data: Path, runs: Path, report: Path, cores: int = 2) -> None:
    from support import plots

    results = measure(data, runs, cores)
    write(results, report / "multi30k.json")
    plots.draw(results, report)


if __name__ == "__main__":
    typer.run(main)

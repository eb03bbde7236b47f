"""What splitting and protection do to a model's BLEU, to its numbers and to its time.

python python/benchmarks/document_scores.py newstest2014.en newstest2014.de
"""

import re
import time
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import sacrebleu
import typer

from glat_fast import Translator
from glat_fast.text.options import TextOptions
from glat_fast.text.segments import Languages, Segmenter

OFF: dict[str, Any] = {"split": False, "protect": False}
GROWING = {
    "sentences": "The shop sold 12 books. ",
    "protected spans": "see <b>https://example.org</b> and {name} ",
    "one word": "abcdefgh",
}


def _joined(lines: list[str], count: int) -> list[str]:
    return [" ".join(lines[start : start + count]) for start in range(0, len(lines), count)]


def _bleu(output: list[str], references: list[str], caseless: bool = False) -> float:
    """ß becomes SS in capitals, so caseless text is folded, and not merely lowered."""
    if caseless:
        output, references = ([line.casefold() for line in side] for side in (output, references))
    return sacrebleu.corpus_bleu(output, [references]).score


def _numbers(line: str) -> Counter[str]:
    """The digits of each, read apart from the code under test."""
    found = re.findall(r"(?:(?<!\w)\d{1,3}(?:\s\d{3}\b)+|\d+)(?:[.,:]\d+)*", line)
    return Counter(re.sub(r"\D", "", number) for number in found)


def _keeping_numbers(lines: list[str], output: list[str]) -> str:
    pairs = [(_numbers(a), _numbers(b)) for a, b in zip(lines, output, strict=True) if _numbers(a)]
    return f"{sum(not wanted - found for wanted, found in pairs)} of {len(pairs)}"


def _own_seconds(translator: Translator, lines: list[str], output: list[str]) -> float:
    """Of the package alone, with the model's real output to check and to repair."""
    model = translator.model
    assert model.tokenizer is not None
    start = time.perf_counter()
    segments = Segmenter(TextOptions(), Languages("en", "de"), model.tokenizer).segment(lines)
    segments.finish(segments.restored(output or segments.sentences))
    return time.perf_counter() - start


def main(
    source: Path,
    reference: Path,
    model: str | None = None,
    one_pass: bool = False,
    every: Annotated[int, typer.Option(help="For capitals and joined lines, every Nth.")] = 1,
) -> None:
    lines, references = (p.read_text("utf-8").rstrip("\n").split("\n") for p in (source, reference))
    translator, seconds, outputs = Translator.load(model), [], []
    translate = partial(translator.translate, one_pass=one_pass)
    for options in (OFF, {}):
        start = time.perf_counter()
        outputs.append(translate(lines, **options))
        seconds.append(time.perf_counter() - start)
    few, wanted = lines[::every], references[::every]
    rows: dict[str, list[str]] = {}
    for options, output, spent in zip((OFF, {}), outputs, seconds, strict=True):
        fives, capitals = _joined(few, 5), [line.upper() for line in few]
        figures = {
            "BLEU, one sentence to a line": _bleu(output, references),
            "Lines that keep all their numbers": _keeping_numbers(lines, output),
            "Seconds": spent,
            "BLEU in fives, translated one to a line": _bleu(
                _joined(output[::every], 5), _joined(wanted, 5)
            ),
            "BLEU in fives, translated five to a line": _bleu(
                translate(fives, **options), _joined(wanted, 5)
            ),
            "Caseless BLEU": _bleu(output[::every], wanted, caseless=True),
            "Caseless BLEU, from capitals": _bleu(translate(capitals, **options), wanted, True),
        }
        for name, value in figures.items():
            rows.setdefault(name, []).append(value if isinstance(value, str) else f"{value:.2f}")
    print("| | `--no-split --no-protect` | The defaults |\n|---|---|---|")
    for name, cells in rows.items():
        print(f"| {name} | {' | '.join(cells)} |")

    assert translator.model.tokenizer is not None
    shown = (
        Segmenter(TextOptions(), Languages("en", "de"), translator.model.tokenizer)
        .segment(lines)
        .sentences
    )
    written = dict(zip(lines, outputs[0], strict=True))
    rest = [sentence for sentence in shown if sentence not in written]
    written |= zip(rest, translate(rest, **OFF), strict=True)
    own = _own_seconds(translator, lines, [written[sentence] for sentence in shown])
    print(f"\nThe package itself takes {own:.2f} s: {own / seconds[0]:.1%} of the job without it.")
    for name, unit in GROWING.items():
        short, long = (
            min(_own_seconds(translator, [unit * count], []) for _ in range(3))
            for count in (1000, 10_000)
        )
        print(f"Ten times the {name} in a line: {long / short:.1f} times the time")


if __name__ == "__main__":
    typer.run(main)

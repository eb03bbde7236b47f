import time
import unicodedata
from collections.abc import Callable
from functools import partial
from typing import Any

from sacrebleu.metrics import BLEU, CHRF

_composed = partial(unicodedata.normalize, "NFC")  # an accent is the same, however it was saved


def evaluate(
    translate: Callable[[list[str]], list[str]], sources: list[str], references: list[list[str]]
) -> tuple[dict[str, Any], list[str]]:
    """Cased sacreBLEU and chrF with their signatures, and the speed; and the translations."""
    start = time.perf_counter()
    output = translate(sources)
    seconds = time.perf_counter() - start
    streams: list[Any] = [*zip(*map(_given, zip(*references, strict=True)), strict=True)]
    report: dict[str, Any] = {}
    for name, metric in (("bleu", BLEU()), ("chrf", CHRF())):
        report[name] = round(metric.corpus_score([*map(_composed, output)], streams).score, 2)
        report[f"{name}_signature"] = str(metric.get_signature())
    speed = round(len(sources) / seconds, 1)
    return {**report, "sentences": len(sources), "sentences_per_second": speed}, output


def _given(references: tuple[str, ...]) -> list[str | None]:
    """Beside a sentence's other references, a blank one is missing, not a very short one."""
    some = any(map(str.strip, references))
    return [None if some and not line.strip() else _composed(line) for line in references]

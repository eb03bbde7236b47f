"""BLEU and chrF."""

import time
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import regex
from sacrebleu.metrics import BLEU, CHRF

from glat_fast.errors import UserError
from glat_fast.text.languages import language_code

SAMPLED_LINES = 1000
# All letters; Chinese ones; and the rest of those that are written without spaces.
_SCRIPTS = r"\p{L}", r"\p{Han}", r"[\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
_TOKENIZERS = {"zh": "zh", "yue": "zh"} | dict.fromkeys(("ja", "th", "lo", "km", "my"), "char")


def composed(lines: Iterable[str]) -> list[str]:
    """An accent is the same, however it was saved."""
    return [unicodedata.normalize("NFC", line) for line in lines]


def bleu_metric(
    references: Sequence[Sequence[str | None]],
    tokenize: str | None = None,
    force: bool = False,
    language: str | None = None,
) -> BLEU:
    """By default with the tokenizer that suits the references' language, or else their script."""
    text = "".join(filter(None, references[0][:SAMPLED_LINES]))
    letters, han, others = (len(regex.findall(pattern, text)) for pattern in _SCRIPTS)
    usual = "13a" if 3 * (han + others) <= letters else "zh" if han > 10 * others else "char"
    usual = _TOKENIZERS.get(language_code(language or ""), usual)
    if (tokenize := tokenize or usual) not in BLEU.TOKENIZERS:
        raise UserError(f"--tokenize must be one of {', '.join(BLEU.TOKENIZERS)}, not {tokenize!r}")
    try:
        return BLEU(tokenize=tokenize, force=force, references=references)  # type: ignore[arg-type]
    except RuntimeError as error:  # which names the packages that this tokenizer needs
        raise UserError(" ".join(str(error).split())) from None


def evaluate(
    translate: Callable[[list[str]], list[str]],
    sources: list[str],
    references: list[list[str]],
    tokenize: str | None = None,
) -> tuple[dict[str, Any], list[str]]:
    """Cased sacreBLEU and chrF with their signatures, and the speed; and the translations."""
    streams: list[Any] = [*zip(*map(_given, zip(*references, strict=True)), strict=True)]
    metrics = {"bleu": bleu_metric(streams, tokenize), "chrf": CHRF(references=streams)}
    start = time.perf_counter()
    output = translate(sources)
    seconds = time.perf_counter() - start
    report: dict[str, Any] = {}
    for name, metric in metrics.items():
        report[name] = round(metric.corpus_score(composed(output), None).score, 2)
        report[f"{name}_signature"] = str(metric.get_signature())
    speed = round(len(sources) / seconds, 1)
    return {**report, "sentences": len(sources), "sentences_per_second": speed}, output


def _given(references: tuple[str, ...]) -> list[str | None]:
    """Beside a sentence's other references, a blank one is missing, not a very short one."""
    some = any(map(str.strip, references))
    return [None if some and not line.strip() else line for line in composed(references)]

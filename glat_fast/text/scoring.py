"""BLEU and chrF."""

import itertools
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


def tokenizer_for(references: Iterable[str | None], name: str | None, language: str | None) -> str:
    """`name`, or else BLEU's tokenizer for the references' language, or else for their script."""
    text = "".join(itertools.islice(filter(None, references), SAMPLED_LINES))
    letters, han, others = (len(regex.findall(pattern, text)) for pattern in _SCRIPTS)
    usual = "13a" if 3 * (han + others) <= letters else "zh" if han > 10 * others else "char"
    name = name or _TOKENIZERS.get(language_code(language or ""), usual)
    if name not in BLEU.TOKENIZERS:
        raise UserError(f"--tokenize must be one of {', '.join(BLEU.TOKENIZERS)}, not {name!r}")
    return name


def bleu_metric(
    references: Sequence[Sequence[str | None]],
    tokenize: str | None = None,
    force: bool = False,
    language: str | None = None,
) -> BLEU:
    tokenize = tokenizer_for(references[0], tokenize, language)
    try:
        return BLEU(tokenize=tokenize, force=force, references=references)  # type: ignore[arg-type]
    except RuntimeError as error:  # which names the packages that this tokenizer needs
        raise UserError(" ".join(str(error).split())) from None


def scorer(
    references: Sequence[str], language: str | None
) -> Callable[[Sequence[str]], tuple[float, float]]:
    """BLEU and chrF, for many outputs on the same references."""
    streams = [composed(references)]
    bleu, chrf = bleu_metric(streams, force=True, language=language), CHRF(references=streams)

    def score(output: Sequence[str]) -> tuple[float, float]:
        lines = composed(output)
        return bleu.corpus_score(lines, None).score, chrf.corpus_score(lines, None).score

    return score


def evaluate(
    translate: Callable[[list[str]], list[str]],
    sources: list[str],
    references: list[list[str]],
    tokenize: str | None = None,
) -> tuple[dict[str, Any], list[str]]:
    """What `scored` gives, and the speed; and the translations."""
    start = time.perf_counter()
    output = translate(sources)
    speed = round(len(sources) / (time.perf_counter() - start), 1)
    return scored(output, references, tokenize) | {"sentences_per_second": speed}, output


def scored(output: list[str], references: list[list[str]], tokenize: str | None) -> dict[str, Any]:
    """Cased sacreBLEU and chrF with their signatures, and the `translations` for `compared`."""
    report: dict[str, Any] = {}
    for name, metric in _metrics(references, tokenize).items():
        report[name] = round(metric.corpus_score(composed(output), None).score, 2)
        report[f"{name}_signature"] = str(metric.get_signature())
    return report | {"sentences": len(output), "translations": output}


def compared(
    outputs: list[list[str]], references: list[list[str]], tokenize: str | None
) -> list[dict[str, Any]]:
    """By paired bootstrap: half of each score's 95% interval, and its p-value against the first."""
    from sacrebleu.significance import PairedTest

    metrics, reports = _metrics(references, tokenize), [dict[str, Any]() for _ in outputs]
    systems: Any = [(str(number), composed(lines)) for number, lines in enumerate(outputs)]
    results: Any
    signatures, results = PairedTest(systems, metrics, None, test_type="bs")()
    for name, (key, signature) in zip(metrics, signatures.items(), strict=True):
        for report, result in zip(reports, results[key], strict=True):
            # The test counts greater differences, so it finds equal scores significant.
            same = result.p_value is not None and result.score == results[key][0].score
            report[f"{name}_p_value"] = 1.0 if same else result.p_value and round(result.p_value, 4)
            report[f"{name}_interval"] = round(float(result.ci), 2)
            report[f"{name}_signature"] = str(signature)
    return reports


def _metrics(references: list[list[str]], tokenize: str | None) -> dict[str, Any]:
    streams: list[Any] = [*zip(*map(_given, zip(*references, strict=True)), strict=True)]
    return {"bleu": bleu_metric(streams, tokenize), "chrf": CHRF(references=streams)}


def _given(references: tuple[str, ...]) -> list[str | None]:
    """Beside a sentence's other references, a blank one is missing, not a very short one."""
    some = any(map(str.strip, references))
    return [None if some and not line.strip() else line for line in composed(references)]

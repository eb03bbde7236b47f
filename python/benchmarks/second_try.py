"""What the check and the second try find, and what they cost, on German.

apt-get install hunspell hunspell-de-de
python python/benchmarks/second_try.py wmt22.en wmt22.de [--hasty]
"""

import logging
import time
from pathlib import Path
from typing import Annotated, Any

import typer
from support import reading

from glat_fast import Translator

MODES: dict[str, dict[str, Any]] = {
    "`--no-protect`": {"protect": False},
    "`--no-retry`": {"retry": False},
    "Default": {},
}


def main(
    source: Path,
    reference: Path,
    hasty: Annotated[bool, typer.Option(help="In lower case, without final stops.")] = False,
    model: str | None = None,
) -> None:
    logging.disable()
    lines, references = (p.read_text("utf-8").rstrip("\n").split("\n") for p in (source, reference))
    lines = reading.hasty(lines) if hasty else lines
    translator, reader = Translator.load(model), reading.Reader(lines, references)
    translator.translate(lines[::20])  # the first call fills tables
    columns = "BLEU | chrF | Invented | English | Retried | Doubtful | Doubtful, of the invented"
    print(f"| | {columns} | Seconds |\n{'|---' * 9}|")
    for name, options in MODES.items():
        start = time.perf_counter()
        results = translator.results(lines, **options)
        seconds, output = time.perf_counter() - start, [result.text for result in results]
        retried, doubtful = (
            {n for n, result in enumerate(results) if flag in result.flags}
            for flag in ("retried", "doubtful")
        )
        quality = "{bleu:.1f} | {chrf:.1f} | {invented:.1f}% | {english:.1f}%"
        flags = " | ".join(f"{len(some) / len(lines):.1%}" for some in (retried, doubtful))
        invented = reader.below(output, reading.INVENTED_BELOW)
        found = f"{len(doubtful & invented)} of {len(invented)}"
        quality = quality.format(**reader.scores(output))
        print(f"| {name} | {quality} | {flags} | {found} | {seconds:.1f} |")


if __name__ == "__main__":
    typer.run(main)

"""Checks that the default text handling does no harm in any language.

For each language, in both directions, a tiny model learns a few dozen sentences by heart. It must
then give them back with splitting, protection and repairs on, as it does with them off; and so too
two sentences on one line. Exits with 1 if it does not.

    python python/checks/scripts.py DATA --models DIR

DATA holds valid.en and its translations, such as valid.ja: FLORES-101 has them. A model that is
already under DIR is used again.
"""

import logging
import re
import sys
import unicodedata
from pathlib import Path

import typer

import glat_fast

PAIRS, LONGEST = 36, 130  # in English characters
_INNER_END = re.compile(r"[.!?]\W*\s\w|[。！？।؟]\W*\w")
_UNSPACED = ("ja", "zh")  # between sentences
_UNSTOPPED = ("th",)  # its sentences end with no mark


def single_sentences(english: list[str], other: list[str]) -> list[tuple[str, str]]:
    """A model that has only seen a line whole cannot know its parts."""
    pairs = (
        (" ".join(a.split()), re.sub(" +", " ", b).strip())
        for a, b in zip(english, other, strict=True)
    )
    short = (x for x in pairs if len(x[0]) <= LONGEST and not any(map(_INNER_END.search, x)))
    return [*short][:PAIRS]


def by_heart(pairs: list[tuple[str, str]], languages: tuple[str, str], out: Path) -> None:
    out.parent.mkdir(parents=True, exist_ok=True)
    files = out.with_suffix(".src"), out.with_suffix(".tgt")
    for path, lines in zip(files, zip(*pairs, strict=True), strict=True):
        path.write_text("".join(f"{line}\n" for line in lines), "utf-8")
    glat_fast.train(
        src=files[0], tgt=files[1], out=out, language=languages[0], target_language=languages[1],
        arch="at", width=64, heads=2, encoder_layers=1, decoder_layers=1, vocab_size=1200,
        steps=150, lr=0.01, dropout=0, label_smoothing=0, precision="fp32", threads=1, resume=True,
    )  # fmt: skip


def faults(model: Path, pairs: list[tuple[str, str]], languages: tuple[str, str]) -> list[str]:
    translator, sources = glat_fast.Translator.load(model, "cpu", "fp32"), [x for x, _ in pairs]
    plain = translator.translate(sources, split=False, protect=False)
    known = [x for x, y in zip(pairs, plain, strict=True) if _same(x[1], y)]
    if len(known) < len(pairs):
        return [f"it knows only {len(known)} of its {len(pairs)} pairs"]
    if languages[0] not in _UNSTOPPED:
        ended = [x for x in pairs if x[0][-1] in ".。।"]
        gaps = ["" if language in _UNSPACED else " " for language in languages]
        for (a, b), (c, d) in zip(ended[:12:2], ended[1:12:2], strict=False):
            known.append((a + gaps[0] + c, b + gaps[1] + d))
    output = translator.translate([source for source, _ in known])
    return [
        f"{source}\n    wanted {target}\n    got    {found}"
        for (source, target), found in zip(known, output, strict=True)
        if not _same(target, found)
    ]


def _same(a: str, b: str) -> bool:
    return unicodedata.normalize("NFC", a) == unicodedata.normalize("NFC", b)


def main(data: Path, models: Path = Path("by-heart"), only: list[str] | None = None) -> None:
    logging.getLogger("glat_fast").setLevel(logging.ERROR)
    texts = {x.suffix[1:]: x.read_text("utf-8").split("\n") for x in sorted(data.glob("valid.*"))}
    english, failed = texts.pop("en"), False
    for language in only or texts:
        forward = single_sentences(english, texts[language])
        backward = [(target, source) for source, target in forward]
        for languages, pairs in ((("en", language), forward), ((language, "en"), backward)):
            by_heart(pairs, languages, model := models / "-".join(languages))
            found = faults(model, pairs, languages)
            print(f"{model.name}: {len(pairs)} pairs, {len(found)} faults", *found, sep="\n  ")
            failed |= bool(found)
    sys.exit(failed)


if __name__ == "__main__":
    typer.run(main)

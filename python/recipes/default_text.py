"""Prepares the text that the bundled model trains on. Its card has the commands that follow.

    python python/recipes/default_text.py news.en news.de tatoeba.en tatoeba.de text

`news.de` is the teacher's translation of `news.en`, and the Tatoeba pairs are real. The teacher is
yet to translate the `fragments.en` that this writes.
"""

import random
import re
from pathlib import Path
from typing import Annotated

import typer

from glat_fast.text.parallel import Files

Pair = tuple[str, str]

UNKNOWN = "⁇"  # what SentencePiece writes for a character that the teacher cannot spell
WITH_STAND_INS, AS_MARKS = 0.06, 0.3  # shares of the pairs, and of those
FRAGMENTS = 20_000  # that are tried
_PHRASE = re.compile(r"[A-Za-z][A-Za-z' -]+[A-Za-z]")
_DANGLING = {"a", "an", "the", "of", "to", "in", "on", "for", "and", "that", "with", "by", "at"}
_NAME = re.compile(r"(?<![\w'’-])[A-Z][\w]+(?: [A-Z]\w+)*(?![\w'’-])")


def with_placeholders(pair: Pair, rng: random.Random) -> Pair | None:
    """Names that the teacher copied become X1, X2 and so on, or are enclosed by two, as by tags."""
    source, target = pair
    theirs = _NAME.findall(target)
    copied = [
        n for n in _NAME.findall(source) if n in theirs and f"{source} {target}".count(n) == 2
    ]
    if not copied:
        return None
    chosen, number = set(rng.sample(copied, min(len(copied), rng.randint(1, 4)))), 1
    for name in filter(chosen.__contains__, copied):
        marked = rng.random() < AS_MARKS
        shown = f"X{number} {name} X{number + 1}" if marked else f"X{number}"
        source, target = source.replace(name, shown), target.replace(name, shown)
        number += 1 + marked
    return source, target


def fragments(lines: list[str], rng: random.Random) -> list[str]:
    """A word or a few, as headings and the labels of software have them. Sentences teach none."""
    found: dict[str, None] = {}
    for line in rng.sample(lines, min(len(lines), FRAGMENTS)):
        words = rng.choice(_PHRASE.findall(line) or [""]).split()
        start = rng.randrange(max(1, len(words)))
        chosen = words[start : start + rng.choice((1, 1, 2, 2, 3, 4))]
        if chosen and chosen[-1] not in _DANGLING:
            text = " ".join(chosen)
            found[text[0].upper() + text[1:] if rng.random() < 0.8 else text] = None
    return list(found)


def write(rows: list[Pair], stem: Path) -> None:
    for suffix, lines in zip((".en", ".de"), zip(*rows, strict=True), strict=True):
        stem.with_suffix(suffix).write_text("".join(f"{line}\n" for line in lines), "utf-8")


def main(
    news_source: Path,
    news_target: Path,
    tatoeba_source: Path,
    tatoeba_target: Path,
    out: Path,
    everyday: Annotated[int, typer.Option(help="How many of Tatoeba's pairs.")] = 60_000,
    seed: int = 0,
) -> None:
    rng = random.Random(seed)
    news = [
        pair for pair in Files(news_source, news_target).pairs("utf-8") if UNKNOWN not in pair[1]
    ]
    changed = [new for pair in news if (new := with_placeholders(pair, rng))]
    news += rng.sample(changed, min(len(changed), round(WITH_STAND_INS * len(news))))
    out.mkdir(parents=True, exist_ok=True)
    write(news, out / "news")
    write(
        rng.sample([*Files(tatoeba_source, tatoeba_target).pairs("utf-8")], everyday),
        out / "everyday",
    )
    short = fragments([source for source, _ in news], rng)
    (out / "fragments.en").write_text("".join(f"{line}\n" for line in short), "utf-8")


if __name__ == "__main__":
    typer.run(main)

"""Gathers openly licensed English from NLTK's corpora, and makes more of it by splicing.

    pip install sacremoses
    python python/recipes/open_text.py nltk_data/corpora news.en tatoeba.en english.txt

A student learns from its teacher's translations, so the English need not be true or even sensible.
A spliced sentence begins as one real sentence does and, from a pair of words that the two share,
ends as another. That shows the student its words in new places.
"""

import random
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated

import more_text
import sentencex
import typer
from default_text import fragments
from sacremoses import MosesDetokenizer

WORDS = range(1, 56)
EVERYDAY_PAIRS = 0.3  # of Tatoeba's sentences, whose words are few
_CLEAN = re.compile(r"""[\w"“(][\w ,.'"’“”%$£€;:?!()&/–—-]*""")
_CLITIC = re.compile(r" ?(n't|' ?(?:s|m|d|ll|re|ve|t))\b")
_JOINER = MosesDetokenizer("en")


def read(corpora: Path, pattern: str) -> Iterator[str]:
    for path in sorted(corpora.glob(pattern)):
        if path.name != "README":
            yield path.read_text("utf-8", "replace")


def joined(tokens: str) -> str:
    """From text with a space around every mark, perhaps in lower case."""
    tokens = _CLITIC.sub(lambda x: x[1].replace(" ", ""), re.sub("``|''", '"', tokens))
    text = re.sub(r"\bi\b", "I", _JOINER.detokenize(tokens.split()))
    return text[:1].upper() + text[1:]


def found(texts: Iterable[str], pattern: str) -> list[str]:
    return [x for text in texts for x in re.findall(pattern, text, re.MULTILINE)]


def split(texts: Iterable[str]) -> list[str]:
    return [x for text in texts for x in sentencex.segment("en", " ".join(text.split()))]


def real(corpora: Path) -> Iterator[str]:
    tagged = found(read(corpora, "masc_tagged/*/*.txt"), ".+")
    yield from map(joined, more_text.sentences(corpora / "framenet_v17"))
    yield from (joined(re.sub(r"_\S+", "", line)) for line in tagged)
    yield from map(joined, found(read(corpora, "product_reviews_?/*.txt"), "##(.+)"))
    yield from map(joined, found(read(corpora, "movie_reviews/*/*.txt"), ".+"))
    yield from map(joined, found(read(corpora, "subjectivity/*.5000"), ".+"))
    yield from map(joined, found(read(corpora, "pros_cons/*.txt"), ">(.+)</"))
    yield from map(joined, found(read(corpora, "wordnet/data.*"), '; "([^"]+)"'))
    yield from split(found(read(corpora, "state_union/*.txt"), ".+"))


def spliced(lines: list[str], count: int, rng: random.Random) -> Iterator[str]:
    rows, places = [line.split() for line in lines], defaultdict(list)
    for row in rows:
        for at in range(1, len(row) - 2):
            places[row[at], row[at + 1]].append((row, at))
    long = [row for row in rows if len(row) > 5]
    for first in rng.choices(long, k=count):
        at = rng.randrange(1, len(first) - 2)
        second, start = rng.choice(places[first[at], first[at + 1]])
        yield " ".join(first[:at] + second[start:])


def usable(lines: Iterable[str]) -> list[str]:
    stripped = dict.fromkeys(line.strip() for line in lines)
    return [x for x in stripped if _CLEAN.fullmatch(x) and len(x.split()) in WORDS]


def main(
    corpora: Path,
    news: Path,
    tatoeba: Path,
    out: Path,
    splices: Annotated[int, typer.Option(help="How many to try.")] = 1_600_000,
    seed: int = 0,
) -> None:
    rng = random.Random(seed)
    news_lines, everyday = (usable(x.read_text("utf-8").split("\n")) for x in (news, tatoeba))
    lines = usable([*news_lines, *real(corpora), *everyday])
    some = rng.sample(everyday, round(EVERYDAY_PAIRS * len(everyday)))
    sources = [*news_lines * 4, *lines[len(news_lines) : -len(everyday)], *some]
    short = [x for _ in range(4) for x in fragments(lines, rng)]
    every = usable([*lines, *short, *spliced(sources, splices, rng)])
    out.write_text("".join(f"{line}\n" for line in every), "utf-8")
    print(f"{len(lines):,} real sentences, and {len(every):,} lines in all")


if __name__ == "__main__":
    typer.run(main)

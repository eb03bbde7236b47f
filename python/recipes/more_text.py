"""Draws English sentences from FrameNet 1.7, for the teacher to translate.

    pip install sacremoses
    python python/recipes/more_text.py framenet_v17 text/framenet.en

They were chosen to show 13,000 senses of words, so they have many that the news text lacks.
"""

import html
import random
import re
from pathlib import Path
from typing import Annotated

import typer
from sacremoses import MosesDetokenizer

_TEXT = re.compile(r"<text>(.*?)</text>")
_SENTENCE = re.compile(r"""(?:" )?[A-Z][A-Za-z0-9 ,.'"%$£;:?!()-]+[.?!](?: ")?""")
_CONTRACTED = re.compile(r" (n't|'(?:s|m|d|ll|re|ve))\b")
WORDS = range(6, 46)


def sentences(folder: Path) -> list[str]:
    """Whole sentences, once each, with a space around every mark as FrameNet stores them."""
    files = sorted([*folder.glob("lu/*.xml"), *folder.glob("fulltext/*.xml")])
    texts = (
        html.unescape(text) for file in files for text in _TEXT.findall(file.read_text("utf-8"))
    )
    lines = (re.sub("``|''|`", '"', text.strip()) for text in texts)
    whole = (line for line in lines if _SENTENCE.fullmatch(line) and line.count('"') % 2 == 0)
    return [line for line in dict.fromkeys(whole) if len(line.split()) in WORDS]


def main(
    framenet: Path,
    out: Path,
    lines: Annotated[int, typer.Option(help="How many to draw.")] = 80_000,
    seed: int = 0,
) -> None:
    found, joiner = sentences(framenet), MosesDetokenizer("en")
    random.Random(seed).shuffle(found)
    joined = (joiner.detokenize(_CONTRACTED.sub(r"\1", line).split()) for line in found[:lines])
    out.write_text("".join(f"{line}\n" for line in joined), "utf-8")
    print(f"{min(lines, len(found)):,} of {len(found):,} sentences")


if __name__ == "__main__":
    typer.run(main)

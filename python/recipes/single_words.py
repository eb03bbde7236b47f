"""Writes the commonest words of an English text, one to a line, as labels and headings have them.

python python/recipes/single_words.py news.en words.en
"""

import re
from collections import Counter
from pathlib import Path

import typer


def main(source: Path, output: Path, count: int = 12_000) -> None:
    words = Counter(re.findall(r"\b[a-z]{3,}\b", source.read_text("utf-8")))
    output.write_text("".join(f"{word.title()}\n" for word, _ in words.most_common(count)))


if __name__ == "__main__":
    typer.run(main)

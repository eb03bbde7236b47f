"""Fits a screen of the vocabulary for a folder's teacher, on source text. The other files stay.

python python/recipes/add_screen.py glat_fast/bundled news.en tatoeba.en
"""

import logging
import random
from dataclasses import replace
from pathlib import Path

import typer

from glat_fast import hardware
from glat_fast.store import folder, owner
from glat_fast.text.reading import open_lines
from glat_fast.training.screen import with_screen


def main(model: Path, sources: list[Path], lines: int = 5000) -> None:
    """Each source gives as many of the lines."""
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    both, text = folder.read(model), list[str]()
    if both.teacher is None:
        raise typer.BadParameter(f"{model} has no teacher")
    for source in sources:
        with open_lines(source, "utf-8") as reader:
            own = list(reader)
        text += random.Random(0).sample(own, min(len(own), lines // len(sources)))
    device = hardware.resolve_device(None)
    teacher = with_screen(replace(both.teacher, screen=None), text, device, lines)
    owner.save(model, replace(both, teacher=teacher))


if __name__ == "__main__":
    typer.run(main)

"""Puts spans into a translation, with the spaces around them put right."""

import re
from collections.abc import Callable
from typing import NamedTuple

from glat_fast.text.languages import is_spaced

# From an offset in the text that the model read, to about the same place in what it wrote.
Align = Callable[[int], int]

# After a word, and before any punctuation that ends it; never between the digits of a number.
_GAP = re.compile(r"\A|\Z|(?<=[^\s.,;:!?])(?=[.,;:!?]*+(?:\Z|\s(?!\d{3}\b)))|(?=[\u3001-\u9fff])")


class Edit(NamedTuple):
    start: int
    end: int
    text: str
    # Whether the text touches its neighbour on that side. Else it is parted from a word there.
    touches_left: bool = False
    touches_right: bool = False


def place(source: str, output: str, align: Align | None, at: int) -> int:
    """A gap between words. Without `align`, as far into the output as `at` is into the source."""
    about = align(at) if align else at * len(output) // max(1, len(source))
    return min((gap.start() for gap in _GAP.finditer(output)), key=lambda gap: abs(gap - about))


def edited(text: str, edits: list[Edit]) -> str:
    """They must not overlap. Those at one place keep their order."""
    edits = sorted(edits, key=lambda edit: edit[:2])
    done, touching = text[: edits[0].start], True
    for edit, end in zip(edits, [*(edit.start for edit in edits[1:]), len(text)], strict=True):
        after, last = text[edit.end : end], done[-1:]
        if edit.text:
            apart = is_spaced(last) or not touching
            apart |= edit.start == edit.end and last.isascii() and last not in " (["
            done = done.rstrip() if edit.touches_left else done + " " * apart
            after = after.lstrip() if edit.touches_right else " " * is_spaced(after[:1]) + after
        elif last in " " and not after[:1].isalnum():  # one of a removed word's two spaces goes too
            done, after = (done[:-1], after) if done else ("", after.lstrip())
        elif last not in " " and after[:1].isalnum():
            after = " " + after
        touching = bool(after) or edit.touches_right or (touching and not edit.text)
        done += edit.text + after
    return done

"""Changes to a translation, made together, with the spaces around them put right."""

import re
from collections.abc import Callable
from typing import NamedTuple

# From an offset in the text that the model read, to a gap between the words that it wrote.
Place = Callable[[int], int]

_NO_SPACE_BEFORE, _NO_SPACE_AFTER = ".,;:!?)]“", "([„"
_IN_A_NUMBER = re.compile(r"[.,:]\d")


class Edit(NamedTuple):
    start: int
    end: int
    text: str
    # Whether the text touches its neighbour on that side. Else it is parted from a word there.
    touches_left: bool = False
    touches_right: bool = False

    @classmethod
    def exactly(cls, output: str, start: int, end: int, text: str) -> "Edit":
        """It touches what the text that it replaces did."""
        left, right = output[start - 1 : start], output[end : end + 1]
        return cls(start, end, text, bool(left.strip()), bool(right.strip()))


def in_order(edits: list[Edit]) -> list[Edit]:
    """Those at one place keep their order."""
    return sorted(edits, key=lambda edit: edit[:2])


def apply(text: str, edits: list[Edit]) -> str:
    """Of two that overlap, the first is made."""
    if not edits:
        return text
    parts: list[str] = []
    at, last = 0, None
    for edit in [*in_order(edits), None]:
        if edit and edit.start < at:
            continue
        between, at = text[at : edit and edit.start], edit.end if edit else 0
        if last is not None:
            between = _after(last, between, parts)
        if edit is not None and edit.text:
            between = _before(edit, between, last)
        parts += filter(None, [between, edit and edit.text])
        last = edit
    return "".join(parts)


def _after(edit: Edit, text: str, parts: list[str]) -> str:
    """What follows `edit`, up to the next one."""
    if not edit.text:  # a word was removed, and one of its two spaces goes too
        if not parts:
            return text.lstrip()
        if _IN_A_NUMBER.match(text) or text[:1].isalnum():  # two words must not become one
            return text if parts[-1].endswith(" ") else " " + text
        if parts[-1].endswith(" ") and text[:1] in (" ", *_NO_SPACE_BEFORE):
            parts[-1] = parts[-1][:-1]
        return text
    if edit.touches_right:
        return text.lstrip()
    return " " + text if text[:1].isalnum() else text


def _before(edit: Edit, text: str, last: Edit | None) -> str:
    if edit.touches_left:
        return text.rstrip()
    if not text:
        return " " if last is not None and last.text and not last.touches_right else ""
    inserted = edit.start == edit.end and text[-1] not in " " + _NO_SPACE_AFTER
    return text + " " if inserted or text[-1].isalnum() else text

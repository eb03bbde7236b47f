"""A protected span is shown to the model as a short word, and put back whatever the model does."""

import itertools
import re
from functools import cache
from typing import NamedTuple

from glat_fast.text.edits import Align, Edit
from glat_fast.text.span import Kind

MOST_IN_A_SENTENCE = 9
_LETTERS = "XZQY"  # a sentence takes the first that it does not use so itself
_HYPHEN = re.compile(r"-[^\W\d]")


class Held(NamedTuple):
    text: str  # its private character: until all else is mended, its digits must not count
    kind: Kind
    at: int  # in the text that the model reads
    touches_left: bool
    touches_right: bool


class Placeholders:
    """X1, X2 and so on."""

    def __init__(self, source: str | None) -> None:
        """None for a sentence that needs none."""
        upper = (source or "").upper()
        unused = (x for x in _LETTERS if not re.search(rf"{x}(?:(?<!\w.){x}*\b|\s?\d)", upper))
        self.stem = None if source is None else next(unused, None)

    def name(self, index: int) -> str:
        """Without a free letter the model is shown nothing, and each span is put in as if lost."""
        return f"{self.stem}{index + 1}" if self.stem else ""

    def traces(self, text: str) -> list[re.Match[str]]:
        """Whole placeholders, and what is left of garbled ones."""
        if self.stem is None:
            return []
        return [*_trace(self.stem).finditer(text)]

    def restorations(self, held: list[Held], output: str, place: Align) -> tuple[list[Edit], int]:
        """One edit for each span, and one to remove each trace that is left over; and how many
        spans the model lost.
        """
        spare, slots = self.traces(output), dict[int, tuple[int, int]]()
        traces = spare.copy()

        def expected(index: int) -> int:
            return _outside(traces, place(held[index].at))

        for exact, index in itertools.product((True, False), range(len(held))):
            name = self.name(index)
            fits = [t for t in spare if not exact or t[0].replace(" ", "").upper() == name]
            if fits and index not in slots:
                at = expected(index) if len(fits) > 1 else 0
                spare.remove(trace := min(fits, key=lambda t: abs(t.start() - at)))
                slots[index] = trace.span()
        places = [slots.get(n) or (expected(n), expected(n)) for n in range(len(held))]
        ordered = [index for index, span in enumerate(held) if span.kind is not Kind.WORD]
        for index, slot in zip(ordered, sorted(places[index] for index in ordered), strict=True):
            places[index] = slot
        edits = [
            Edit(
                *_unhyphenated(span, slot, output), span.text, span.touches_left, span.touches_right
            )
            for span, slot in zip(held, places, strict=True)
        ]
        return edits + [Edit(*trace.span(), "") for trace in spare], len(held) - len(slots)


@cache
def _trace(stem: str) -> re.Pattern[str]:
    """It begins with a set of letters, to which `re` can skip."""
    either = f"[{stem}{stem.lower()}]"
    numbered = rf"{either}*(?:\d+| \d\b(?![.,:]\d))"
    return re.compile(rf"{either}(?:{numbered}|(?<=\b{stem}){stem}*\b(?!-))")


def _outside(traces: list[re.Match[str]], at: int) -> int:
    return next((trace.end() for trace in traces if trace.start() < at < trace.end()), at)


def _unhyphenated(span: Held, slot: tuple[int, int], output: str) -> tuple[int, int]:
    """A model joins a placeholder to the next noun, as it would a name. A mark takes no hyphen."""
    start, end = slot
    joined = span.kind is Kind.MARK and start < end and _HYPHEN.match(output, end)
    return start, end + bool(joined)

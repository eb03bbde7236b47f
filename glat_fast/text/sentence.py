"""One sentence on its way through the model."""

import bisect
import operator
import re
from collections.abc import Callable

from glat_fast.text import capitals, edits, numbers
from glat_fast.text.alphabet import Alphabet
from glat_fast.text.placeholders import Held, Placeholders
from glat_fast.text.spans import Kind, Span

# From an offset in the text that the model read, to about the same place in what it wrote.
Align = Callable[[int], int]

_SPAN = "\ufffc"
_DIGIT = re.compile(r"\d")
# After a word, and before any punctuation that ends it; never between the digits of a number.
_GAP = re.compile(r"^|(?<=[^\s.,;:!?])(?=[.,;:!?]*+(?:$|\s(?!\d{3}\b)))|(?<=\D)(?=\s\d)|$")


class Sentence:
    """It goes to the model as it is, and its translation is taken as it comes."""

    def __init__(self, text: str) -> None:
        self.shown = text  # what the model reads

    def restored(self, output: str, align: Align | None) -> str:
        return output


class Guarded(Sentence):
    """Its spans and numbers come out whatever the model writes. No span touches another."""

    def __init__(self, text: str, spans: list[Span], alphabet: Alphabet) -> None:
        self._text = text
        starts, ends = [0, *(span.end for span in spans)], [*(s.start for s in spans), len(text)]
        runs = [alphabet.for_model(text[a:b]) for a, b in zip(starts, ends, strict=True)]
        self._capitals = capitals.in_capitals(" ".join(runs))
        if self._capitals:
            first = next(index for index, run in enumerate(runs) if run.strip())
            runs = [
                capitals.ordinary(run, alphabet, index == first) for index, run in enumerate(runs)
            ]
        self.shown, self._held = runs[0], list[Held]()
        self._placeholders = Placeholders(" ".join(runs)) if spans else None
        for index, (span, run) in enumerate(zip(spans, runs[1:], strict=True)):
            assert self._placeholders is not None
            left, right = self.shown[-1:], run[:1]
            touching = (_touches(span.kind, left), _touches(span.kind, right))
            self.shown += " " * (touching[0] and left not in "([")
            self._held.append(
                Held(text[span.start : span.end], span.kind, len(self.shown), *touching)
            )
            self.shown += self._placeholders.name(index) + " " * right.isalnum() + run

    def restored(self, output: str, align: Align | None) -> str:
        """Without `align`, a lost span goes as far into the translation as it was in the source."""
        if self._is_wordless(output):
            return self._text
        if self._capitals:
            output = output.upper()
        source, spans = self.shown, []
        if self._placeholders is not None:
            output = output.replace(_SPAN, "")
            changes = self._placeholders.restorations(
                self._held, output, _placer(source, output, align)
            )
            spans = [change.text for change in edits.in_order(changes) if change.text]
            # Until the numbers are mended a span is a blank, so that its own digits do not count.
            blanks = [c._replace(text=c.text and _SPAN) for c in changes]
            source, output = (
                _blanked(source, self._placeholders.traces(source)),
                edits.apply(output, blanks),
            )
        if _DIGIT.search(source):
            place = _placer(source, output, align, for_numbers=True)
            output = edits.apply(output, numbers.repairs(source, output, place))
        if not spans:
            return output
        return "".join(map(operator.add, output.split(_SPAN), [*spans, ""]))

    def _is_wordless(self, output: str) -> bool:
        """Whether the model wrote nothing but placeholders, numbers and marks."""
        traces = [] if self._placeholders is None else self._placeholders.traces(output)
        return not any(map(str.isalpha, _blanked(output, traces)))


def _placer(
    source: str, output: str, align: Align | None, for_numbers: bool = False
) -> edits.Place:
    """A number is kept from the side of another, where 340 305 would read as one."""
    gaps: list[int] = []

    def place(at: int) -> int:
        if not gaps:
            every = [match.start() for match in _GAP.finditer(output)]
            apart = [gap for gap in every if not _DIGIT.search(output, max(0, gap - 1), gap + 2)]
            gaps.extend(apart if for_numbers and apart else every)
        about = align(at) if align else at * len(output) // max(1, len(source))
        after = bisect.bisect_left(gaps, about)
        return min(gaps[max(0, after - 1) : after + 1], key=lambda gap: abs(gap - about))

    return place


def _touches(kind: Kind, neighbour: str) -> bool:
    """A word-like span takes the punctuation that the model puts around it."""
    return neighbour.isalnum() or (kind is Kind.MARK and neighbour.strip() != "")


def _blanked(text: str, traces: list[re.Match[str]]) -> str:
    """As long as `text`, with no digit left in a placeholder."""
    parts, at = list[str](), 0
    for trace in traces:
        parts += text[at : trace.start()], "_" * len(trace[0])
        at = trace.end()
    return "".join([*parts, text[at:]])

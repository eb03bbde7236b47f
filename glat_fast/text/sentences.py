"""Where sentences begin: sentencex decides, on text that is cleared of what would mislead it."""

import re
from collections.abc import Iterator

import sentencex

from glat_fast.text.spans import Kind, Span

# sentencex cuts nothing between a pair of these, and one that is left open would join sentences.
_QUOTES = str.maketrans(dict.fromkeys('"“”„«»', " "))
_MAY_END = re.compile(r"[.!?][^\w]|[^\x00-\u02ff’‘“”„–—]")
_LOOK_BACK = 200


def starts(text: str, spans: list[Span], language: str) -> Iterator[int]:
    """Of each sentence but the first. None lies inside a span."""
    if not _MAY_END.search(text.rstrip("\"”’').!? ")):
        return
    masked = _masked(text, spans).translate(_QUOTES)
    following, last = iter([*spans, Span(len(text), len(text), Kind.BREAK)]), 0
    span = next(following)
    for sentence in sentencex.get_sentence_boundaries(language, masked)[1:]:
        at = first = sentence["start_index"]
        gap = masked[max(last, at - _LOOK_BACK) : at]
        blanked = at - (len(gap) - len(gap.rstrip()))
        # Of the quotes and marks in the gap, those after its last space open this sentence.
        if space := max(text.rfind(" ", blanked, at), text.rfind("\xa0", blanked, at)) + 1:
            at = space
        if masked[first : first + 1].islower() and text[blanked:at].strip():  # "Why?" he asked.
            continue
        while span.end <= at < len(text):
            span = next(following)
        if last < (at := min(at, span.start)) < len(text):
            yield (last := at)


def _masked(text: str, spans: list[Span]) -> str:
    """As long as `text`. A mark becomes space, and any other span a word."""
    parts, at = list[str](), 0
    for start, end, kind in spans:
        filler = " " * (end - start) if kind is Kind.MARK else "X".ljust(end - start, "x")
        parts += text[at:start], filler
        at = end
    return "".join([*parts, text[at:]])

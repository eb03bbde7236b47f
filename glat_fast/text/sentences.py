"""Where sentences begin: sentencex decides, on text that is cleared of what would mislead it."""

import re
from collections.abc import Iterator

import sentencex

from glat_fast.text.span import Kind, Span

# sentencex cuts nothing between a pair of these, and one that is left open would join sentences.
_QUOTES = re.compile('["“”„«»]')
_MAY_END = re.compile(r"[.!?\u0300-\U0010ffff](?<![’‘“”„–—€])(?:\W|(?<![.!?]))")
_ODD_SPACE = re.compile(r"[^\S \n]")  # sentencex panics at one between an initial and its stop
# English words that it takes for abbreviations, and abbreviations that it takes for words.
_ORDINARY = re.compile(
    r"\.(?:(?<=\b(?:me|ME|ID|id)\.)|(?<=\b(?:may|ill|fed|ore|con|arc)\.)|(?<=\bmiss\.)|(?<=['’][a-z]\.)"
    r"|(?:(?<=\bno\.)|(?<=\b(?:art|fig)\.))(?! ?\d))"
)
_ABBREVIATED = re.compile(
    r"\b(?i:tsps?|tbsps?|lbs|[ckm][gml]|pkgs?|pcs|doz|ea|mins|hrs|wks?|yrs?|approx|appt|avg|est|max"
    r"|incl|excl|misc|vol|govt|tel|acct|amt)\.(?= [a-z\d])"
)
_BEFORE_A_DIGIT = re.compile(r"(?<=\D[。！？])\d")  # it would take that stop for a decimal point
_BAR_FOR_DANDA = re.compile(r"\|(?:(?<=[\u0900-\u09ff]\|)|(?<=[\u0900-\u09ff] \|))")
_THAI_STOP = re.compile(r"\.(?<=[\u0e00-\u0e7f]\.)")  # it ends an abbreviation, and no sentence
_LOOK_BACK = 200
_LEAST_WRAPPED = 30  # characters in a line that was broken for its length alone
_UNFINISHED = re.compile(r"(?:\w,|\b(?:the|an?|of|in|on|at|to|by|for|from|with|and|or|that))\Z")
_ITEM = re.compile(r"\W|\w{1,3}[.)] |[^:]{1,24}:\s")


def starts(text: str, spans: list[Span], language: str) -> Iterator[int]:
    """Of each sentence but the first. None lies inside a span."""
    if not _MAY_END.search(text.rstrip("\"”’').!? ")):
        return
    masked = _QUOTES.sub(" ", _masked(text, spans) if spans else text)
    if not masked.isascii():
        masked = _BEFORE_A_DIGIT.sub("N", _BAR_FOR_DANDA.sub("।", _THAI_STOP.sub("x", masked)))
    masked = _ODD_SPACE.sub(" ", masked)
    if language == "en":
        masked = _ABBREVIATED.sub(lambda word: word[0][:-1] + "x", _ORDINARY.sub("!", masked))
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


def is_wrap(text: str, start: int, end: int) -> bool:
    """Whether this line break lies inside a sentence, as those of a list or an address do not."""
    if text[start:end] not in ("\n", "\r\n"):
        return False
    line = text[max(0, start - _LOOK_BACK) : start].rpartition("\n")[2].strip()
    following, _, rest = text[end : end + 2 * _LOOK_BACK].partition("\n\n")[0].partition("\n")
    following, words = following.strip(), len(line.split())
    if not (line and following) or line[-1] in ".!?:;{}>" or _ITEM.match(following):
        return False
    ends = re.search(r"[.!?]", following + rest) is not None
    if following[0].islower():
        return words >= 4 or (ends and words >= 2)
    if _UNFINISHED.search(line):
        return words >= 4 or (ends and not line.endswith(","))
    # Before a name: if the lines are as full as wrapping leaves them, and the sentence goes on.
    full = len(line) + 1 + len(following.split()[0]) > len(following) >= _LEAST_WRAPPED
    return full and ends and len(line) >= _LEAST_WRAPPED and following[-1] not in ".!?"


def _masked(text: str, spans: list[Span]) -> str:
    """As long as `text`. A mark becomes space, and any other span a word."""
    parts, at = list[str](), 0
    for start, end, kind, _, character, _ in spans:
        is_word = kind in (Kind.WORD, Kind.FIELD) or character.isalpha()
        filler = (character or "X").ljust(end - start, "x") if is_word else " " * (end - start)
        parts += text[at:start], filler
        at = end
    return "".join([*parts, text[at:]])

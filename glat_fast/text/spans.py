"""Finds what must not be translated.

No pattern may scan the same text from many starts: each begins at the edge of a word or at a rare
character, and none backtracks far.
"""

import re
from collections.abc import Iterable, Iterator
from enum import Enum
from typing import NamedTuple

import regex

from glat_fast.text.alphabet import Alphabet, is_invisible


class Kind(Enum):
    WORD = "takes a word's place in the sentence, and may move"
    FIELD = "does so too, but is filled in by its position, and so keeps its order"
    MARK = "is no part of the grammar, and keeps its order"
    BREAK = "ends a sentence"


class Span(NamedTuple):
    start: int
    end: int
    kind: Kind


_ATTRIBUTES = r"""(?:\s(?:"[^"<]*+"|[^<>])*+)?/?>"""
_BLOCKS = "p|div|br|hr|li|ul|ol|dl|dt|dd|table|tr|td|th|h[1-6]|title|option|button|blockquote"
_SUFFIXES = (
    "com|org|net|edu|gov|info|io|dev|eu|de|uk|fr|ch|ru|txt|md|pdf|docx?|xlsx?|pptx?|csv|tsv|jsonl?"
    "|xml|html?|ya?ml|toml|ini|cfg|conf|log|py|js|ts|sh|cpp|css|exe|zip|gz|png|jpe?g|gif|svg|mp[34]"
)
_URL_REST = r"""(?:[^\s<>"`()\[\]“”‘’«».,;:!?'*]|[.,;:!?'*]++(?![\s<>"`)\]“”‘’«»]|$)|\([^\s()]*+\)|\[[^\s\[\]]*+\])"""  # noqa: E501
_SEGMENT = r"(?:[\w@%+~*-]|\.++(?=[\w/\\]))"  # of a path; a last full stop is the sentence's
_PICTURE = r"\p{Extended_Pictographic}[\p{Emoji_Modifier}\ufe0e\ufe0f\U000e0020-\U000e007f]*+"

_PATTERNS = {
    Kind.BREAK: [
        rf"</?(?i:{_BLOCKS}){_ATTRIBUTES}",
        r"<!--(?:[^<-]|-(?!->))*+-->|<[!?][^<>]*+>",
        r"(?<!\S)\|(?!\S)",  # between the cells of a Markdown table
    ],
    Kind.WORD: [
        r"(?<!`)(?P<ticks>`{1,3})[^`]++(?P=ticks)",
        rf"<(?P<code>code|kbd|samp|var|pre|script|style){_ATTRIBUTES}[^<]*+</(?P=code)>",
        r"<[\w.+-]++[:@][^\s<>]*[/@.][^\s<>]*+(?<!/)>",
        rf"(?<![\w+-])(?i:[a-z][a-z\d+-]{{0,20}}://|www\.|mailto:){_URL_REST}++",
        r"(?<![\w.+%-])[\w.+%'-]{0,64}@\w[\w-]*+(?:\.\w[\w-]*+)*+",
        rf"(?<![\w./-])(?:[\w-]++\.)+(?:{_SUFFIXES})\b(?:/{_URL_REST}*+)?",
        rf"(?<![\w/.<)\]}}>%])(?:~|\.\.?)?(?:/{_SEGMENT}++)++/?",
        rf"(?<![\w/.@%+~*-])(?:{_SEGMENT}++/)++(?:[\w-]*+\.\p{{L}}{_SEGMENT}*+|\w*_{_SEGMENT}*+|(?!\w))",
        rf"(?<![\w\\])(?:[A-Za-z]:|\\|%\w++%|\.\.?)\\(?:\w[\w .()$-]{{0,60}}\\)*+{_SEGMENT}*+",
        r"\$?\{\{[^{}]*+\}\}|\{%[^{}]*%\}|[$%#]?\{\w[^{}]{0,80}\}|\$\(\w++\)|(?<!\w)\$[A-Za-z_]\w*+",
        r"%(?:\(\w++\)|\d++\$)[-+#0]*+\d*+(?:\.\d++)?l{0,2}[a-zA-Z@]|%[A-Z_]{2,}+%|(?<!\d)%\d(?![\w.])",
        r"(?<![\w-])--[a-z][\w-]*+(?:=[\w/-]++)?|(?<![\w&])#\p{L}\w*+",
        r"(?<!\w)(?=\w*[^\W_]_++[^\W_])\w++(?:\(\))?",  # a name in snake_case
        r"(?<![\w-])\d{4}-\d\d-\d\d(?:T[\d:.]*\dZ?)?(?![\w-])",  # a date, whose order matters
        r"(?<![!-~])[!-~]{200,}+",  # no word is so long
    ],
    Kind.FIELD: [
        r"\{(?:[:!][^{}]{0,20})?\}",
        r"(?<!\d)%[-+#0']*+[\d*]*+(?:\.[\d*]++)?(?:hh?|ll?|[zjtL])?[diouxXeEfFgGcspr@]|%%",
    ],
    Kind.MARK: [
        rf"</?(?:[A-Za-z][\w:.-]*+|\d++){_ATTRIBUTES}",
        r"&(?:[A-Za-z]\w{1,31}|#\d{1,7}|#[xX]\p{AHex}{1,6});",
        r"\x1b(?:\[[0-?]*+[ -/]*+[@-~]|\][^\x07\x1b]*+(?:\x07|\x1b\\)|\(\w)|\{\\[^{}]*+\}",
        rf"{_PICTURE}(?:\u200d{_PICTURE})*+|\p{{Regional_Indicator}}++|[#*\d]\ufe0f?\u20e3",
        r"(?<!\S)[:;]-?[()DP](?!\S)",
        # Markdown's links and emphasis.
        r"!?\[(?=[^\[\]]*+\]\()|\]\((?:[^()]|\([^()]*+\))*+\)",
        r"\*++(?=\S)|(?<=[^\s*])\*++|~~|(?<!\w)_++(?=[^\W_])|(?<=[^\W_])_++(?!\w)",
    ],
}
_ESCAPED_BREAK = r"(?:\\[nrt])++"  # as in a string of source code; a Windows path is found first
_PLAIN_WORDS = r"""(?<![^ ])(?:[A-Za-z0-9,'"’]{1,99}+[.:]?(?: |$))++"""
_FIND = regex.compile(
    f"{_PLAIN_WORDS}|"  # stepped over at once: no span begins in one
    + "|".join(f"(?P<{kind.name}>{'|'.join(patterns)})" for kind, patterns in _PATTERNS.items())
    + f"|(?P<BREAK>{_ESCAPED_BREAK})"
)
# Every match of _FIND holds one of these or a long run, and a plain sentence neither.
_SUSPECT = re.compile(
    r"""[^A-Za-z0-9 ,.'"?!():;’‘“”–—À-ž-]|\.[a-z]|[:;]-?[()DP]|--[a-z]|-\d\d-\d"""
    r"""|:(?<=(?i:mailto):)"""
)
_LONG_RUN = re.compile("(?:.{100})*?[!-~]{100}", re.DOTALL)  # as one of 200 must have
_CHUNK = re.compile("[^ ]+| [^ ]*")
_WORD_OR_CHARACTER = regex.compile(r"(?P<word>[\p{L}\p{N}\p{M}][\p{L}\p{N}\p{M}\p{Cf}]*+)|\X")


def find(text: str, alphabet: Alphabet, keep: Iterable[re.Pattern[str]]) -> list[Span]:
    """In order. Those that overlap become one."""
    spans = [
        Span(*match.span(), Kind.WORD)
        for pattern in keep
        for match in pattern.finditer(text)
        if match[0]
    ]
    if _SUSPECT.search(text) or _LONG_RUN.match(text):
        found = (match for match in _FIND.finditer(text) if match.lastgroup)
        spans += [Span(match.start(), match.end(), Kind[match.lastgroup]) for match in found]
    merged = _merged(spans)
    if not (unspelt := alphabet.unspelt(text)):
        return merged
    starts, ends = [0, *(span.end for span in merged)], [*(s.start for s in merged), len(text)]
    for start, end in zip(starts, ends, strict=True):
        for chunk in _CHUNK.findall(text, start, end):
            if not (chunk.isascii() and unspelt.isdisjoint(chunk)):
                spans += _unspelt(text, start, start + len(chunk), alphabet)
            start += len(chunk)
    return _merged(spans)


def _unspelt(text: str, start: int, end: int, alphabet: Alphabet) -> Iterator[Span]:
    """A letter or digit that cannot be spelt takes its word with it, and a symbol stands alone."""
    for match in _WORD_OR_CHARACTER.finditer(text, start, end):
        shown = alphabet.for_model(match[0])
        if not (all(map(is_invisible, alphabet.unspelt(shown))) or alphabet.spells(shown)):
            yield Span(match.start(), match.end(), Kind.WORD if match["word"] else Kind.MARK)


def _merged(spans: list[Span]) -> list[Span]:
    merged: list[Span] = []
    for span in sorted(spans, key=lambda span: (span.start, -span.end)):
        if merged and span.start < merged[-1].end:
            merged[-1] = merged[-1]._replace(end=max(span.end, merged[-1].end))
        else:
            merged.append(span)
    return merged

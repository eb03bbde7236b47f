"""A pair of brackets or quotes that the source has is completed where the model wrote half."""

import re

_ANY = re.compile(r'[(\["„“”«»]')
_QUOTE = re.compile('["„“”«»]')
_WORD_END, _CLAUSE_END = re.compile(r"\W\w*"), re.compile(r".*?(?=[,;.!?](?: |\Z)|\Z)")
_STOPS = " .,;:!?"


def paired(source: str, output: str) -> str:
    if not _ANY.search(source):
        return output
    for opening, closing in ("()", "[]"):
        due, opened, closed = source.count(opening), output.count(opening), output.count(closing)
        if due == source.count(closing) >= opened == closed + 1 and "）" not in output:
            at = _closing_place(source, output, output.rindex(opening), opening, closing)
            output = output[:at] + closing + output[at:] if at else output
        elif due == source.count(closing) == closed == opened + 1 and source[0] == opening:
            output = opening + output
    return _quoted(source, output)


def _closing_place(source: str, output: str, at: int, opening: str, closing: str) -> int | None:
    """The end of its word, as in file(s); or of the sentence; or of its one clause."""
    if closing in output[at:]:
        return None
    if not output[at - 1 : at].isalnum() and source.rstrip(_STOPS).endswith(closing):
        return len(output.rstrip(_STOPS))
    end = (_WORD_END if output[at - 1 : at].isalnum() else _CLAUSE_END).match(output, at)
    return (
        end.end()
        if end and "," not in source.rpartition(opening)[2].partition(closing)[0]
        else None
    )


def _quoted(source: str, output: str) -> str:
    """Only at an end of the sentence is the place of a lost quote sure."""
    due, found = _QUOTE.findall(source), _QUOTE.findall(output)
    if len(due) % 2 or len(found) != len(due) - 1 or re.search(r'\d"|\w"\w', source):
        return output
    body, own = output.rstrip(_STOPS), source.rstrip(_STOPS)
    opens, closes = _QUOTE.match(output), _QUOTE.match(body[-1:])
    if _QUOTE.match(source) and not opens and not re.search(rf"\s{found[0]}\w|„", output):
        return {"“": "„", "”": "“", "»": "«"}.get(found[0], found[0]) + output
    if _QUOTE.match(own[-1:]) and not closes and not re.search(rf"{found[-1]}\W*\s", output):
        at = len(body if own != source else output)
        return output[:at] + {"„": "“", "“": "”", "«": "»"}.get(found[-1], found[-1]) + output[at:]
    return output

"""Brackets and quotes that were paired stay paired."""

import re

_QUOTES = '"„“”«»'
_QUOTE = re.compile(f"[{_QUOTES}]")
_NO_INCHES = re.compile(rf'[{_QUOTES}](?<!\d")')
_BRACKET = re.compile(r"[()\[\]]")
_ENDING = re.compile(r"[\s.,;:!?]*\Z")


def paired(source: str, output: str) -> str:
    """A pair may be lost whole. A sentence that opens what a later one closes must open it too."""
    for opening, closing in ("()", "[]"):
        output = _bracketed(source, output, opening, closing)
    return _quoted(source, output)


def _unmatched(text: str, opening: str, closing: str) -> tuple[list[int], list[int]]:
    opened, stray = list[int](), list[int]()
    for found in _BRACKET.finditer(text):
        at, character = found.start(), found[0]
        if character == opening:
            opened.append(at)
        elif character == closing and opened:
            opened.pop()
        elif character == closing:
            stray.append(at)
    return opened, stray


def _bracketed(source: str, output: str, opening: str, closing: str) -> str:
    if opening not in source + output and closing not in source + output:
        return output
    due_open, due_stray = map(len, _unmatched(source, opening, closing))
    opened, stray = _unmatched(output, opening, closing)
    for at in sorted(opened[due_open:] + stray[due_stray:], reverse=True):
        if output[at] == opening and opening in source:
            end = _end_of_bracket(output, at)
            output = output[:end] + closing + output[end:]
        else:
            output = _without(output, at)
    return opening * (due_open - len(opened)) + output + closing * (due_stray - len(stray))


def _end_of_bracket(text: str, at: int) -> int:
    """That of its word if it begins inside one, as in file(s), and else of its clause."""
    inside = text[at - 1 : at].isalnum()
    end = re.compile(r"(?<=\w)\b|\Z" if inside else r"[,;.!?](?: |\Z)|\Z").search(text, at + 1)
    return end.start() if end else len(text)


def _quoted(source: str, output: str) -> str:
    found = [*_QUOTE.finditer(output)]
    if len(_QUOTE.findall(source)) % 2 == len(found) % 2:
        return output
    if len(due := _NO_INCHES.findall(source)) % 2 == len(found) % 2:
        return output
    german = "„" in output or (bool(found) and found[0][0] == "“" and found[0].start() > 0)
    if source[0] in _QUOTES and output[0] not in _QUOTES:
        return ("„" if german else "«" if "»" in output else source[0]) + output
    if _ends_in_one(source) and not _ends_in_one(output):
        closing = "“" if german else "»" if "«" in output else due[-1]
        ending = _ENDING.search(output)
        at = ending.start() if ending and source[-1] not in _QUOTES else len(output)
        return output[:at] + closing + output[at:]
    if not found:
        return output + due[-1]
    return _without(output, found[-1 if source[0] in _QUOTES or len(found) == 1 else 0].start())


def _ends_in_one(text: str) -> bool:
    return text.rstrip(" .,;:!?").endswith(tuple(_QUOTES))


def _without(text: str, at: int) -> str:
    return " ".join((text[:at] + text[at + 1 :]).split())

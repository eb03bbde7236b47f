"""Times of day: 9 p.m. must not come out as nine in the morning."""

import re
from typing import NamedTuple

from glat_fast.text.conventions import Conventions
from glat_fast.text.edits import Edit
from glat_fast.text.quantities import Quantity

_MARK = re.compile(r"\s?([ap])(?:\.\s?m\b\.?|m\b)", re.IGNORECASE)
_UP_TO = re.compile(r"\s?(?:to|and|or|until|till|-|–)\s?")
_NEAR = 25  # characters between a time and the words for its part of the day


class Time(NamedTuple):
    hour: int  # of 24
    minute: int

    def __str__(self) -> str:
        return f"{self.hour}:{self.minute:02}"


def clock(number: Quantity) -> Time | None:
    """What it says, if it can be a time."""
    hour, minute, *rest = *(number.groups or ["99"]), "00"
    if len(rest) > 1 or len(hour) > 2 or len(minute) != 2 or int(hour) > 24 or int(minute) > 59:
        return None
    return Time(int(hour) % 24, int(minute))


def marked(text: str, numbers: list[Quantity]) -> dict[Quantity, Time]:
    """Of an English text: those with a.m. or p.m., which the 9 of "9 to 11 p.m." shares."""
    times: dict[Quantity, Time] = {}
    later: Quantity | None = None
    for number in reversed(numbers):
        if (time := clock(number)) and time.hour <= 12:
            hour = time.hour % 12
            if mark := _MARK.match(text, number.end):
                times[number] = Time(hour + 12 * (mark[1] in "pP"), time.minute)
            elif later and later in times and _UP_TO.fullmatch(text, number.end, later.start):
                half, until = divmod(times[later].hour, 12)
                times[number] = Time(hour + 12 * (half != (hour > until)), time.minute)
        later = number
    return times


def repairs(
    time: Time, said: Time | None, number: Quantity, output: str, language: Conventions | None
) -> list[Edit]:
    """`number` in `output` stands for `time`, and reads as `said`."""
    half = "pm" if time.hour >= 12 else "am"
    after = re.split("[0-9]", output[number.end : number.end + _NEAR].lower())[0]
    before = re.split("[0-9]", output[max(0, number.start - _NEAR) : number.start].lower())
    near = after + " " + (before[0] if len(before) == 1 else "")
    periods = {"format": {}} if language is None else language.day_periods
    halves = {x for words in periods.values() for word, x in words.items() if _find(word, near)}
    if mark := _MARK.match(after):
        halves.add(f"{mark[1]}m")
    edits = [
        Edit(number.end + found.start(), number.end + found.end(), "")
        for word, its in periods["format"].items()
        if its not in (half, "night") and (found := _find(word, after))
    ]
    of_twelve = said is not None and (said.hour % 12, said.minute) == (time.hour % 12, time.minute)
    if said == time or (of_twelve and not halves.isdisjoint([half, "night"])):
        return edits
    return [Edit.exactly(output, number.start, number.end, str(time)), *edits]


def _find(word: str, text: str) -> re.Match[str] | None:
    return re.search(rf"\b{re.escape(word)}\b", text)

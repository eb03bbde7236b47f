"""A change to a translation. `_text.edited` makes several at once."""

from collections.abc import Callable
from typing import NamedTuple

# From an offset in the text that the model read, to a gap between the words that it wrote.
Place = Callable[[int], int]


class Edit(NamedTuple):
    start: int
    end: int
    text: str
    # Whether the text touches its neighbour on that side. Else it is parted from a word there.
    touches_left: bool = False
    touches_right: bool = False

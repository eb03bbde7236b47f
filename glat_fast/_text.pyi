from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

_Align: TypeAlias = Callable[[int], int] | None

NOT_PLAIN: int
MAY_BE_SENTENCES: int
MAY_BE_FOREIGN: int

class WordCache:
    def encode(
        self, lines: tuple[str, ...], cut: Callable[[list[str]], list[list[int]]]
    ) -> tuple[bytes, bytes]: ...

class Spelling:
    def __init__(self, surfaces: list[str]) -> None: ...
    def spell(self, tokens: np.ndarray, lengths: np.ndarray) -> list[str]: ...

class PlainLines:
    def __init__(self, unspelt: str, telling: list[str]) -> None: ...
    @staticmethod
    def alphabet() -> str: ...
    def doubts(self, lines: list[str]) -> list[tuple[int, int]]: ...

class Language:
    def __init__(self, *conventions: Any) -> None: ...

class Umlauts:
    def __init__(self, after_ae: list[str], after_oe: list[str]) -> None: ...
    def restored(self, output: str, source: str) -> str: ...

def edited(text: str, edits: Sequence[tuple[int, int, str, bool, bool]]) -> str: ...
def place(source: str, output: str, align: _Align, at: int) -> int: ...
def mended(
    source: str, output: str, theirs: Language | None, ours: Language | None, align: _Align
) -> str: ...
def mended_lines(
    sources: list[str],
    outputs: list[str],
    theirs: Language | None,
    ours: Language | None,
    umlauts: Umlauts,
    align: Callable[[int], _Align],
) -> tuple[dict[int, str], list[int]]: ...

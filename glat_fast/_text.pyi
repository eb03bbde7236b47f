from collections.abc import Callable

import numpy as np

class WordCache:
    def encode(
        self, lines: tuple[str, ...], cut: Callable[[list[str]], list[list[int]]]
    ) -> tuple[bytes, bytes]: ...

class Spelling:
    def __init__(self, surfaces: list[str]) -> None: ...
    def spell(self, tokens: np.ndarray, lengths: np.ndarray) -> list[str]: ...

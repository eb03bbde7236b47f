from collections.abc import Callable, Sequence

class WordCache:
    def encode(
        self, lines: Sequence[str], cut: Callable[[list[str]], list[list[int]]]
    ) -> tuple[bytes, bytes]: ...

"""Tokenises sentences, and cuts any that is longer than the model takes."""

import re
from typing import NamedTuple

import numpy as np

from glat_fast.translation.protocols import Codec
from glat_fast.translation.ragged import Ragged

# After a closing mark, and any quotes or brackets that follow it.
_SENTENCE_END = re.compile(r"""(?<=[.!?…])["'”“’»«)\]]*\s+|(?<=[。！？])[”」』）]*""")


class Cut(NamedTuple):
    tokens: int
    pieces: range


class Pieces:
    """Piece i is sentence i. One that was cut has a size of 0, and its own pieces after those."""

    def __init__(self, sentences: list[str], codec: Codec, limit: int) -> None:
        self.ids, self._sentences = codec.encode_flat(sentences), len(sentences)
        self.sizes, self.cuts = self.ids.lengths(), dict[int, Cut]()
        if len(self.ids.ids) <= limit:
            return
        rows: list[list[int]] = []
        for index in np.flatnonzero(self.sizes > limit).tolist():
            first = len(sentences) + len(rows)
            rows += split_line(sentences[index], codec, limit)
            self.cuts[index] = Cut(int(self.sizes[index]), range(first, len(sentences) + len(rows)))
        if self.cuts:
            self.ids = self.ids.followed_by(Ragged.of(rows))
            self.sizes = self.ids.lengths()
            self.sizes[list(self.cuts)] = 0

    def each_with(self, by_sentence: list[int]) -> list[int]:
        """For each piece, its sentence's value."""
        return by_sentence + [by_sentence[i] for i, cut in self.cuts.items() for _ in cut.pieces]

    def joined(self, texts: list[str]) -> list[str]:
        """From a text for each piece to one for each sentence."""
        whole = texts[: self._sentences]
        for index, cut in self.cuts.items():
            whole[index] = " ".join(filter(None, texts[cut.pieces.start : cut.pieces.stop]))
        return whole


def split_line(line: str, tokenizer: Codec, limit: int) -> list[list[int]]:
    """Pieces of at most `limit` ids: single sentences, else runs of words, else runs of tokens."""
    cuts = [match.end() for match in _SENTENCE_END.finditer(line)]
    sentences = [line[a:b] for a, b in zip([0, *cuts], [*cuts, len(line)], strict=True)]
    pieces = []
    for sentence, ids in zip(sentences, tokenizer.encode(sentences), strict=True):
        pieces += [ids] if len(ids) <= limit else _split_at_spaces(sentence, tokenizer, limit)
    return [piece for piece in pieces if piece]


def _split_at_spaces(sentence: str, tokenizer: Codec, limit: int) -> list[list[int]]:
    pieces: list[list[int]] = [[]]
    for word in tokenizer.encode(sentence.split()):
        if len(pieces[-1]) + len(word) <= limit:
            pieces[-1] += word
        else:
            pieces += [word[start : start + limit] for start in range(0, len(word), limit)]
    return pieces

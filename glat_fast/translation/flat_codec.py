"""A tokenizer on arrays, for translating: no Python object for a token, and seldom the GIL."""

import re
import threading

import numpy as np

from glat_fast import _C, pieces
from glat_fast.tokenizer import Tokenizer
from glat_fast.translation.ragged import Ragged

_SPACE = "▁"
_WHITE = re.compile(rf"[\s{_SPACE}]")


class FlatCodec:
    """SentencePiece is asked once about each word, if its model cuts words apart, as most do."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer, self.encode, self.decode = tokenizer, tokenizer.encode, tokenizer.decode
        self._words = _C.WordCache() if _cuts_words_apart(tokenizer) else None
        self._spelling, self._lock = _spelling(tokenizer), threading.Lock()

    def encode_flat(self, lines: list[str]) -> Ragged:
        tags = self._tokenizer.target_proto is not None and any(">>" in line for line in lines)
        if self._words is None or tags:
            return Ragged.of(self.encode(lines))
        with self._lock:
            ids, offsets = self._words.encode(tuple(lines), self.encode)
        return Ragged(np.frombuffer(ids, np.int32), np.frombuffer(offsets, np.int64))

    def decode_padded(self, tokens: np.ndarray, lengths: np.ndarray) -> list[str]:
        if self._spelling is None:
            return self.decode([row[:n].tolist() for row, n in zip(tokens, lengths, strict=True)])
        return self._spelling.spell(np.ascontiguousarray(tokens), np.ascontiguousarray(lengths))


def _cuts_words_apart(tokenizer: Tokenizer) -> bool:
    """Whether a line's pieces are those of its words in turn."""
    model = pieces.Model.FromString(tokenizer.proto)
    rules, vocabulary = model.normalizer_spec, tokenizer.vocabulary
    return (
        (rules.add_dummy_prefix and rules.remove_extra_whitespaces and rules.escape_whitespaces)
        and rules.name in ("nmt_nfkc", "nmt_nfkc_cf")
        and not model.trainer_spec.treat_whitespace_as_suffix
        and _SPACE in vocabulary
        and not re.search(f"[^\0][{_SPACE} ]", "\0".join(vocabulary))
    )


def _spelling(tokenizer: Tokenizer) -> "_C.Spelling | None":
    """None if a piece's text depends on its neighbours."""
    model = pieces.Model.FromString(tokenizer.target_proto or tokenizer.proto)
    if model.trainer_spec.byte_fallback or model.denormalizer_spec.precompiled_charsmap:
        return None
    unwritten = {pieces.Piece.CONTROL: "", pieces.Piece.UNKNOWN: model.trainer_spec.unk_surface}
    texts = "\0".join([unwritten.get(piece.type, piece.piece) for piece in model.pieces])
    return _C.Spelling(_WHITE.sub(" ", texts).split("\0"))

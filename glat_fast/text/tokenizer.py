"""SentencePiece, as the model uses it: pieces only, with no start or end id."""

import io
import logging
import re
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

import sentencepiece

from glat_fast.errors import UserError
from glat_fast.text import normalising

log = logging.getLogger(__name__)

MAX_TRAINING_LINES = 2_000_000
LANGUAGE_TAG = re.compile(r">>\w+<<")
_LONGEST_LINE = 1000  # in characters: SentencePiece's trainer skips one of over 4,192 bytes
_WHITE = re.compile(f"[ {normalising.BREAKS}]+")
_THREADED_LINES = 16  # SentencePiece starts new threads for every list


class Tokenizer:
    """With a `target_proto`, the two languages are cut differently, into the same ids."""

    def __init__(self, proto: bytes, target_proto: bytes | None = None) -> None:
        self.proto, self.target_proto = proto, target_proto
        if len(self) != self._targets.get_piece_size():
            raise ValueError("the two languages have different numbers of pieces")

    @classmethod
    def trusted(cls, proto: bytes, target_proto: bytes | None = None) -> "Tokenizer":
        """One that has been checked before, and is not read until it is used."""
        tokenizer = cls.__new__(cls)
        tokenizer.proto, tokenizer.target_proto = proto, target_proto
        return tokenizer

    @cached_property
    def _pieces(self) -> sentencepiece.SentencePieceProcessor:
        return _processor(self.proto)

    @cached_property
    def _targets(self) -> sentencepiece.SentencePieceProcessor:
        return self._pieces if self.target_proto is None else _processor(self.target_proto)

    @classmethod
    def load(cls, path: Path, target: Path | None = None) -> "Tokenizer":
        try:
            return cls(path.read_bytes(), None if target is None else target.read_bytes())
        except (RuntimeError, ValueError):
            names = path if target is None else f"{path} or {target.name}"
            raise UserError(f"{names} is not a SentencePiece model") from None

    @classmethod
    def train(cls, lines: Iterable[str], size: int, threads: int = 1) -> "Tokenizer":
        """Shared BPE pieces that cover every character, and give `lines` back as they are."""
        proto = io.BytesIO()
        sentencepiece.set_random_generator_seed(0)
        cut = (x[n : n + _LONGEST_LINE] for x in lines for n in range(0, len(x), _LONGEST_LINE))
        try:
            with normalising.rule_file() as rules:
                sentencepiece.SentencePieceTrainer.train(
                    sentence_iterator=cut,
                    model_writer=proto,
                    model_type="bpe",
                    vocab_size=size,
                    hard_vocab_limit=False,
                    character_coverage=1.0,
                    normalization_rule_tsv=rules,
                    bos_id=-1,
                    eos_id=-1,
                    input_sentence_size=MAX_TRAINING_LINES,
                    num_threads=threads,
                    minloglevel=2,
                )
        except (RuntimeError, ValueError) as error:
            if needed := re.search(r"required_chars\. \d+ vs (\d+)", str(error)):
                raise UserError(
                    f"--vocab-size {size} is too small for this text's alphabet; "
                    f"the smallest that works is {needed[1]}"
                ) from None
            raise UserError(f"cannot train a tokenizer on this text: {error}") from None
        tokenizer = cls(normalising.completed(proto.getvalue()))
        if len(tokenizer) < size:
            log.warning("the text has only %d pieces, not %d: using those", len(tokenizer), size)
        return tokenizer

    def __reduce__(self) -> tuple[type, tuple[bytes, bytes | None]]:
        return Tokenizer, (self.proto, self.target_proto)

    def __len__(self) -> int:
        return self._pieces.get_piece_size()

    @property
    def unknown_id(self) -> int:
        return self._pieces.unk_id()

    @cached_property
    def vocabulary(self) -> list[str]:
        return self._pieces.id_to_piece(list(range(len(self))))

    @cached_property
    def tags(self) -> list[str]:
        """A multilingual model's, for its target languages."""
        return [*filter(LANGUAGE_TAG.fullmatch, self.vocabulary)] if self.target_proto else []

    def encode(self, lines: list[str], threads: int = 1) -> list[list[int]]:
        """Sources. One may begin with a multilingual model's tag, such as >>deu<<."""
        if self.target_proto is None:
            return _encode(self._pieces, lines, threads)
        tags, texts = zip(*map(self._tagged, lines), strict=True) if lines else ((), ())
        rows = _encode(self._pieces, [*texts], threads)
        return [tag + ids for tag, ids in zip(tags, rows, strict=True)]

    def encode_targets(self, lines: list[str], threads: int = 1) -> list[list[int]]:
        return _encode(self._targets, lines, threads)

    def decode(self, rows: list[list[int]], threads: int = 1) -> list[str]:
        """A line for each row: every run of spaces, tabs and line breaks becomes a space."""
        if len(rows) < _THREADED_LINES:
            texts = [self._targets.decode(ids) for ids in rows]
        else:
            texts = self._targets.decode(rows, num_threads=threads)
        return [_WHITE.sub(" ", text).strip(" ") for text in texts]

    def _tagged(self, line: str) -> tuple[list[int], str]:
        if (match := LANGUAGE_TAG.match(line)) is None:
            return [], line
        return [self._pieces.piece_to_id(match[0])], line[match.end() :]


def _processor(proto: bytes) -> sentencepiece.SentencePieceProcessor:
    processor = sentencepiece.SentencePieceProcessor()
    processor.LoadFromSerializedProto(proto)
    return processor


def _encode(
    pieces: sentencepiece.SentencePieceProcessor, lines: list[str], threads: int
) -> list[list[int]]:
    if len(lines) < _THREADED_LINES:
        return [pieces.encode(line) for line in lines]
    return pieces.encode(lines, num_threads=threads)

"""Edits SentencePiece models: to fit a pretrained model's ids, and to drop pieces."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError
from sentencepiece import sentencepiece_model_pb2

from glat_fast.errors import UserError
from glat_fast.text.tokenizer import Tokenizer

Model: Any = sentencepiece_model_pb2.ModelProto
Piece: Any = Model.SentencePiece


def read(path: Path) -> Any:
    Tokenizer.load(path)  # a file that was cut off may still parse
    try:
        return Model.FromString(path.read_bytes())
    except DecodeError:
        raise UserError(f"{path} is not a SentencePiece model") from None


def with_pieces(model: Any, pieces: Sequence[Any]) -> bytes:
    changed = Model(trainer_spec=model.trainer_spec, normalizer_spec=model.normalizer_spec)
    changed.trainer_spec.unk_surface = ""  # as transformers writes an unknown piece
    changed.pieces.extend(pieces)
    return changed.SerializeToString()


def essential(tokenizer: Tokenizer) -> list[int]:
    """The ids with which all that the tokenizer can spell can still be spelt."""
    return [
        index
        for index, piece in enumerate(Model.FromString(tokenizer.proto).pieces)
        if len(piece.piece) == 1 or piece.type in (Piece.UNKNOWN, Piece.BYTE, Piece.USER_DEFINED)
    ]


def only(tokenizer: Tokenizer, ids: Sequence[int]) -> Tokenizer:
    """These pieces, numbered afresh. A text that was cut into them alone is cut as before."""
    models = [Model.FromString(p) for p in (tokenizer.proto, tokenizer.target_proto) if p]
    return Tokenizer(*(with_pieces(model, [model.pieces[i] for i in ids]) for model in models))

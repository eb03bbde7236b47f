"""How a tokenizer that is trained here normalises text: so that its own text comes back as written.

SentencePiece's usual NFKC would rewrite 10⁶, m², a Chinese comma and some Thai vowels.
"""

import unicodedata
from collections.abc import Container, Iterator
from contextlib import contextmanager
from functools import cache
from tempfile import NamedTemporaryFile

import sentencepiece

NAME = "as_written"  # of these rules, in a SentencePiece model
BREAKS = "\t\n\v\f\r\x1c\x1d\x1e\x1f\x85\u2028\u2029"  # white space that no piece may hold


@contextmanager
def rule_file(alphabet: Container[str] | None = None) -> Iterator[str]:
    """Accents are composed. With an `alphabet`, any other character becomes its plain form."""
    composed, plain = _rules()
    rules = {} if alphabet is None else {k: x for k, x in plain.items() if k not in alphabet}
    rules |= composed | dict.fromkeys(BREAKS, " ") | {"\ufeff": ""}
    with NamedTemporaryFile("w", encoding="ascii") as file:
        for rule in rules.items():
            print(*(" ".join(f"{ord(c):X}" for c in side) for side in rule), sep="\t", file=file)
        file.flush()
        yield file.name


def completed(proto: bytes) -> bytes:
    """A trained model, with the rules for the characters that it has not seen."""
    from sentencepiece import sentencepiece_model_pb2  # which translating need not wait for

    parse = vars(sentencepiece_model_pb2)["ModelProto"].FromString
    model = parse(proto)
    with rule_file({piece.piece for piece in model.pieces}) as path:
        compiled = sentencepiece.SentencePieceNormalizer(rule_tsv=path).serialized_model_proto()
    spec = model.normalizer_spec
    spec.name, spec.precompiled_charsmap = (
        NAME,
        parse(compiled).normalizer_spec.precompiled_charsmap,
    )
    spec.ClearField("normalization_rule_tsv")
    return model.SerializeToString()


@cache
def _rules() -> tuple[dict[str, str], dict[str, str]]:
    composed, plain = {}, {}
    for character in map(chr, range(1, 0x20000)):
        if character.isspace():
            plain[character] = " "
        elif unicodedata.category(character) in ("Cc", "Cf"):
            plain[character] = ""
        elif (form := unicodedata.normalize("NFKC", character)) != character:
            plain[character] = form
        elif (parts := unicodedata.normalize("NFD", character)) != character:
            composed[parts] = character
    del plain[" "]
    return composed, plain

"""Marian (Junczys-Dowmunt et al., ACL 2018) as Hugging Face stores it: the OPUS-MT models."""

from typing import Any

import torch
import torch.nn.functional as F

from glat_fast.archs.config import GLATConfig
from glat_fast.model.config import LayerForm
from glat_fast.store.pretrained.files import Files, Unsupported, embedding
from glat_fast.store.stored_model import StoredModel
from glat_fast.store.tensors import Weights
from glat_fast.text import pieces
from glat_fast.text.tokenizer import LANGUAGE_TAG, Tokenizer

_ACTIVATIONS = {
    "relu": "relu",
    "gelu": "gelu",
    "gelu_new": "gelu-tanh",
    "swish": "silu",
    "silu": "silu",
}
_SPECIAL = ("</s>", "<pad>")
_LAST_TO_MERGE = -1e9


def read(files: Files, fields: dict[str, Any]) -> StoredModel:
    _check(files, fields)
    tokenizer, theirs = _tokenizer(files, fields["vocab_size"]), files.weights()
    shared = embedding(theirs, "model.")
    output = theirs.get("lm_head.weight", shared)
    form = LayerForm(
        norm_after=True,
        activation=_ACTIVATIONS[fields.get("activation_function", "gelu")],
        attention_bias=True,
        output_bias=True,
        embedding_scale=None if fields.get("scale_embedding") else 1.0,
        tied=fields.get("tie_word_embeddings", True) or torch.equal(output, shared),
    )
    generation = fields | files.json("generation_config.json", optional=True)
    banned = [ids[0] for ids in generation.get("bad_words_ids") or () if len(ids) == 1]
    languages = files.json("tokenizer_config.json", optional=True)
    config = GLATConfig(
        arch="at",
        vocab_size=len(tokenizer),
        width=fields["d_model"],
        feed_forward=fields["encoder_ffn_dim"],
        heads=fields["encoder_attention_heads"],
        encoder_layers=fields["encoder_layers"],
        decoder_layers=fields["decoder_layers"],
        max_positions=fields["max_position_embeddings"],
        dropout=fields.get("dropout", 0.1),
        form=form,
        language=languages.get("source_lang"),
        target_language=languages.get("target_lang"),
        start_id=fields["decoder_start_token_id"],
        end_id=fields["eos_token_id"],
        suppressed=tuple(sorted({fields["pad_token_id"], *banned} - {fields["eos_token_id"]})),
    )
    bias = theirs.get("final_logits_bias", torch.zeros(len(shared))).flatten()
    ours = {"embedding": F.pad(shared, (0, 0, 0, 1)), "vocabulary.bias": F.pad(bias, (0, 1))}
    if not form.tied:
        ours["vocabulary.weight"] = F.pad(output, (0, 0, 0, 1))
    for side, layers in (("encoder", config.encoder_layers), ("decoder", config.decoder_layers)):
        for layer in range(layers):
            ours |= _layer(theirs, side, layer)
    return StoredModel(config, ours, tokenizer)


def _check(files: Files, fields: dict[str, Any]) -> None:
    activation = fields.get("activation_function", "gelu")
    faults = {
        f"the activation {activation!r}": activation not in _ACTIVATIONS,
        "a vocabulary for each language": not fields.get("share_encoder_decoder_embeddings", True),
        "a decoder of another shape than its encoder": any(
            fields[f"encoder_{size}"] != fields[f"decoder_{size}"]
            for size in ("ffn_dim", "attention_heads")
        ),
    }
    for fault, holds in faults.items():
        if holds:
            raise Unsupported(f"{files.name} has {fault}, which our network does not")


def _layer(theirs: Weights, side: str, layer: int) -> Weights:
    ours, block = {}, f"model.{side}.layers.{layer}"

    def linear(key: str, *names: str) -> None:
        for term in ("weight", "bias"):
            ours[f"{key}.{term}"] = torch.cat([theirs[f"{block}.{name}.{term}"] for name in names])

    def ending(kind: str, last: str, their_last: str, their_norm: str) -> None:
        """The block's last projection, whose bias our norm adds, and that norm."""
        name = f"{side}.{kind}.{layer}"
        ours[f"{name}.{last}.weight"] = theirs[f"{block}.{their_last}.weight"]
        ours[f"{name}.norm.bias"] = theirs[f"{block}.{their_last}.bias"]
        ours[f"{name}.norm.gain"] = theirs[f"{block}.{their_norm}.weight"]
        ours[f"{name}.norm.shift"] = theirs[f"{block}.{their_norm}.bias"]

    linear(f"{side}.attend.{layer}.project", *(f"self_attn.{part}_proj" for part in "qkv"))
    ending("attend", "out", "self_attn.out_proj", "self_attn_layer_norm")
    if side == "decoder":
        linear(f"decoder.cross.{layer}.project", "encoder_attn.q_proj")
        linear(f"decoder.recall.{layer}", "encoder_attn.k_proj", "encoder_attn.v_proj")
        ending("cross", "out", "encoder_attn.out_proj", "encoder_attn_layer_norm")
    linear(f"{side}.feed.{layer}.up", "fc1")
    ending("feed", "down", "fc2", "final_layer_norm")
    return ours


def _tokenizer(files: Files, size: int) -> Tokenizer:
    """Each language's SentencePiece model, with its pieces numbered as vocab.json has them.

    A piece that has no id there is dropped, so that its word is spelt with others.
    """
    by_id = {index: text for text, index in files.json("vocab.json").items()}
    protos = []
    for file in ("source.spm", "target.spm"):
        model = pieces.read(files.path(file))
        own = {piece.piece: piece for piece in model.pieces}
        rarest = min(piece.score for piece in model.pieces)
        # transformers finds a character's id even if the model lacks it.
        for text in by_id.values():
            if len(text) == 1:
                own.setdefault(text, pieces.Piece(piece=text, score=rarest))
        listed = [_piece(by_id.get(index), index, own) for index in range(size)]
        protos.append(pieces.with_pieces(model, listed))
    return Tokenizer(*protos)


def _piece(text: str | None, index: int, own: dict[str, Any]) -> Any:
    if not text or text in _SPECIAL or LANGUAGE_TAG.fullmatch(text):
        return pieces.Piece(piece=text or f"<unused_{index}>", type=pieces.Piece.CONTROL)
    # The other language's pieces are never cut out of a text, and can still be written.
    return own.get(text) or pieces.Piece(piece=text, score=_LAST_TO_MERGE, type=pieces.Piece.UNUSED)

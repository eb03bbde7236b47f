"""Converts one of our autoregressive model folders for CTranslate2."""

from pathlib import Path
from typing import Any

from ctranslate2.specs import TransformerSpec

from glat_fast import GLAT
from support.peer import END


def to_ctranslate2(source: Path, out: Path) -> None:
    """The weights stay in fp32: CTranslate2 rounds them at load if asked for int8."""
    model = GLAT.load(source).requires_grad_(False)
    config, tokenizer = model.config, model.tokenizer
    assert tokenizer is not None
    spec = TransformerSpec.from_config((config.encoder_layers, config.decoder_layers), config.heads)
    for part in (spec.encoder.embeddings[0], spec.decoder.embeddings, spec.decoder.projection):
        part.weight = model.embedding.numpy()
    for theirs, ours in ((spec.encoder, model.encoder), (spec.decoder, model.decoder)):
        _stack(theirs, ours, model.sinusoids)
    spec.config.decoder_start_token = spec.config.bos_token = END
    spec.register_source_vocabulary([*tokenizer.vocabulary, END])
    spec.register_target_vocabulary([*tokenizer.vocabulary, END])
    spec.validate()
    spec.optimize()
    out.mkdir(parents=True, exist_ok=True)
    spec.save(str(out))


def _stack(spec: Any, stack: Any, sinusoids: Any) -> None:
    """Our blocks end with the next one's norm, where theirs begin with their own."""
    spec.position_encodings.encodings = (sinusoids + stack.norm.bias).numpy()
    norm = stack.norm

    def block(theirs: Any, linears: list[Any], ours: Any, weights: list[Any]) -> None:
        nonlocal norm
        _norm(theirs.layer_norm, norm)
        for linear, module in zip(linears, weights, strict=True):
            linear.weight = module.weight.numpy()
            if module.bias is not None:
                linear.bias = module.bias.numpy()
        linears[-1].bias, norm = ours.norm.bias.numpy(), ours.norm

    for i, layer in enumerate(spec.layer):
        own, feed = stack.attend[i], stack.feed[i]
        block(layer.self_attention, layer.self_attention.linear, own, [own.project, own.out])
        if hasattr(stack, "cross"):
            cross = stack.cross[i]
            weights = [cross.project, stack.recall[i], cross.out]
            block(layer.attention, layer.attention.linear, cross, weights)
        block(layer.ffn, [layer.ffn.linear_0, layer.ffn.linear_1], feed, [feed.up, feed.down])
    _norm(spec.layer_norm, norm)


def _norm(spec: Any, norm: Any) -> None:
    spec.gamma, spec.beta = norm.gain.numpy(), norm.shift.numpy()

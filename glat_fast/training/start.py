"""Sets a run up, new or resumed, and refuses one that would lose work."""

import hashlib
import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from glat_fast.errors import UserError
from glat_fast.model import archs, folder, loading
from glat_fast.model.config import PRESETS
from glat_fast.model.parts import Parts
from glat_fast.tokenizer import Tokenizer
from glat_fast.training import tokenised
from glat_fast.training.best import Valid
from glat_fast.training.checkpoint import CHECKPOINT, WORK, Checkpoint, Position
from glat_fast.training.metrics import METRICS
from glat_fast.training.settings import Settings, flag
from glat_fast.training.text import Text, set_aside


@dataclass(frozen=True, kw_only=True)
class Request:
    out: Path
    resume: bool
    given: dict[str, Any]  # the fields of Settings that were asked for
    shape: dict[str, Any]  # and those of GLATConfig
    vocab_size: int | None = None
    tokenizer: Path | None = None
    init: Callable[[Text], Parts] | None = None  # makes the model that a new run starts from


def initial(name: str, prefix: str | None, given: dict[str, Any], shape: dict[str, Any]) -> Parts:
    """The model of --init. Its upsampling and shortlist can change, since no weight holds them."""
    parts = loading.read(name, prefix)
    for key, value in (shape | given).items():
        settled = key in ("arch", "encoder_layers", "decoder_layers", "copy")
        if settled and value != (own := getattr(parts.config, key)):
            raise UserError(f"cannot have {flag(key)} {value}: the model of --init has {own}")
    Settings.fresh(given, shape, parts.config)
    weights = parts.weights
    if "shortlist" in shape:  # it is then made from this run's text
        weights = {key: weight for key, weight in weights.items() if weight.is_floating_point()}
    return replace(parts, config=replace(parts.config, **shape), weights=weights)


def begin(request: Request, pairs: Iterable[tuple[str, str]], valid: Valid | None) -> Checkpoint:
    """The run, with its text tokenised under `request.out`."""
    resumed = _resumed(request, valid) if request.resume else None
    if resumed is None:
        check_out(request.out)
    with set_aside(pairs) as text:
        run = resumed or (
            _from(request.init(text), request) if request.init else _new(request, text)
        )
        at = run.position
        at.corpus = tokenised.prepare(
            request.out / WORK, text, run.tokenizer, run.config, at.corpus
        )
    fingerprint = hashlib.sha256(json.dumps(valid).encode()).hexdigest()
    if valid and at.valid != fingerprint:
        at.valid, at.best_bleu, at.best = fingerprint, -1, []
    return run


def check_out(out: Path) -> None:
    """`out` must be able to take a new run."""
    if out.exists() and not out.is_dir():
        raise UserError(f"--out {out} is a file, not a folder")
    for name in (CHECKPOINT, METRICS, *folder.FILES):
        if (out / name).exists():
            advice = "add --resume, or choose" if name == CHECKPOINT else "choose"
            raise UserError(f"{out} already holds {name}: {advice} another --out")


def _new(request: Request, text: Text) -> Checkpoint:
    settings = Settings.fresh(request.given, request.shape)
    preset = PRESETS[settings.preset]
    if request.tokenizer is None:
        tokenizer = Tokenizer.train(text.lines(), request.vocab_size or preset.vocab_size)
    else:
        tokenizer = Tokenizer.load(request.tokenizer)
    fields: dict[str, Any] = {
        "arch": settings.arch,
        "vocab_size": len(tokenizer),
        "dropout": settings.dropout,
        "copy": archs.named(settings.arch).default_copy,
    }
    if preset.shortlist >= len(tokenizer):  # a small text has nothing to leave out
        fields["shortlist"] = 0
    config = replace(preset, **fields | request.shape)
    return Checkpoint(settings, config, tokenizer, Position(), {})


def _from(model: Parts, request: Request) -> Checkpoint:
    assert model.tokenizer is not None
    settings = replace(Settings.fresh(request.given, {}, model.config), compact=model.compact)
    config = replace(model.config, dropout=settings.dropout)
    tensors = {f"weight/{name}": weight for name, weight in model.weights.items()}
    return Checkpoint(settings, config, model.tokenizer, Position(), tensors)


def _resumed(request: Request, valid: Valid | None) -> Checkpoint:
    run, path, size = Checkpoint.load(request.out), request.tokenizer, request.vocab_size
    if path is not None and path.read_bytes() != run.tokenizer.proto:
        raise UserError(f"cannot resume with --tokenizer {path}: the run has another")
    # A larger size is what the same command asks for, when the text had fewer pieces.
    if size is not None and size < len(run.tokenizer):
        raise UserError(f"cannot resume with --vocab-size {size}: the run has {len(run.tokenizer)}")
    for name, value in request.shape.items():
        if value != (old := getattr(run.config, name)):
            raise UserError(f"cannot resume with {flag(name)} {value}: the run has {old}")
    run.settings = run.settings.resumed(request.given)
    run.config = replace(run.config, dropout=run.settings.dropout)
    if run.position.valid and not valid:
        raise UserError("this run keeps its best model by BLEU: give --valid-src and --valid-tgt")
    return run

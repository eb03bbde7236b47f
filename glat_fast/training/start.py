"""Sets a run up, new or resumed, and refuses one that would lose work."""

import hashlib
import json
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import torch

from glat_fast import archs
from glat_fast.archs.config import PRESETS
from glat_fast.errors import UserError
from glat_fast.store import loading
from glat_fast.store.owner import Owner
from glat_fast.store.stored_model import StoredModel
from glat_fast.text.tokenizer import Tokenizer
from glat_fast.training import defaults, student, tokenised
from glat_fast.training.checkpoint import UNSTARTED, VALID, WEIGHT, WORK, Checkpoint, Position
from glat_fast.training.flags import RECIPE, located
from glat_fast.training.metrics import METRICS
from glat_fast.training.run import NETWORK, Valid, flag, texts, valid_text
from glat_fast.training.tokenised import Rows, Text, set_aside

_OF_THE_LOSS = "loss", "label_smoothing", "softmax_pieces"


class Start(NamedTuple):
    state: Checkpoint
    valid: Valid | None


def initial(flags: dict[str, Any]) -> StoredModel:
    """The model of --init. Of its shape, only `FREE_SHAPE` can change.

    A student goes on alone, since its teacher would overrule all that it learns. With the teacher's
    --arch, the result is the student with that teacher, which is the one to train.
    """
    both = loading.read(flags["init"], flags.get("prefix"))
    if both.teacher is not None and flags.get("arch") == both.teacher.config.arch:
        return replace(both, teacher=_reshaped(both.teacher, flags))
    return _reshaped(replace(both, teacher=None), flags)


def _reshaped(model: StoredModel, flags: dict[str, Any]) -> StoredModel:
    for key in flags.keys() & {"arch", *NETWORK}:
        if flags[key] != (own := getattr(model.config, key)):
            raise UserError(f"cannot have {flag(key)} {flags[key]}: the model of --init has {own}")
    defaults.fresh(flags, model.config)
    if "upsampling" in flags and model.config.converted:
        model = student.stretched(model, flags["upsampling"])
    weights = model.weights
    if "shortlist" in flags:  # it is then made from this run's text
        weights = {key: weight for key, weight in weights.items() if weight.is_floating_point()}
    return replace(model, config=replace(model.config, **defaults.shape_of(flags)), weights=weights)


def begin(
    owner: Owner,
    resume: bool,
    flags: dict[str, Any],
    pairs: Sequence[Rows],
    valid: Valid | None,
    first_model: Callable[[Text], StoredModel] | None = None,
) -> Start:
    """The run, with its text tokenised in its folder. A resumed one needs no text."""
    out, flags = owner.path, located(flags, Path.cwd())
    if resume:
        state = resumed(out, flags)
        valid = valid or _kept_valid(state, out)
        if state.run.patience and not valid:
            raise UserError("--patience needs --valid-src")
        _resume_text(state, owner, pairs)
    else:
        check_free(owner)
        with set_aside(*pairs) as text:
            state = _from(first_model(text), flags) if first_model else _new(flags, text)
            with tokenised.made(text, state.tokenizer, state.config) as ids:
                owner.write(UNSTARTED, b"")
                state.position.corpus, state.position.parts = ids.store(owner)
    at = state.position
    if state.run.weight and len(state.run.weight) != (count := len(at.parts) or 1):
        raise UserError(f"the run has {count} --src: give a --weight for each")
    return Start(state, valid)


def _new(flags: dict[str, Any], text: Text) -> Checkpoint:
    run = defaults.fresh(flags)
    preset = PRESETS[run.preset]
    if run.tokenizer is None:
        run = replace(run, vocab_size=(size := run.vocab_size or preset.vocab_size))
        tokenizer = Tokenizer.train(text.lines(), size, torch.get_num_threads())
    else:
        tokenizer = Tokenizer.load(Path(run.tokenizer))
    fields: dict[str, Any] = {
        "arch": run.arch,
        "vocab_size": len(tokenizer),
        "dropout": run.dropout,
        "copy": archs.named(run.arch).default_copy,
    }
    if preset.shortlist >= len(tokenizer):  # a small text has nothing to leave out
        fields["shortlist"] = 0
    config = defaults.shaped(preset, fields | defaults.shape_of(flags))
    return Checkpoint(run, config, tokenizer, Position(), {})


def _from(model: StoredModel, flags: dict[str, Any]) -> Checkpoint:
    partner = model.teacher
    if partner is not None and flags.get("arch") == partner.config.arch:
        model, partner = partner, replace(model, teacher=None)
    assert model.tokenizer is not None
    run = replace(defaults.fresh(flags, model.config), compact=model.compact)
    config = replace(model.config, dropout=run.dropout)
    tensors = {WEIGHT + name: weight for name, weight in model.weights.items()}
    return Checkpoint(run, config, model.tokenizer, Position(), tensors, model.fusion, partner)


def resumed(out: Path, flags: dict[str, Any]) -> Checkpoint:
    """It writes nothing."""
    state, path = Checkpoint.load(out), flags.get("tokenizer")
    if state.run.command != flags.get("command", "train"):
        raise UserError(f"{out} holds a run of `{state.run.command}`: resume it with that command")
    if path is not None and Path(path).read_bytes() != state.tokenizer.proto:
        raise UserError(f"cannot resume with --tokenizer {path}: the run has another")
    # A larger size is what the same command asks for, when the text had fewer pieces.
    if (size := flags.get("vocab_size", own := len(state.tokenizer))) < own:
        raise UserError(f"cannot resume with --vocab-size {size}: the run has {own}")
    for name, value in defaults.shape_of(flags).items():
        if value != (old := getattr(state.config, name)):
            raise UserError(f"cannot resume with {flag(name)} {value}: the run has {old}")
    before, at = state.run, state.position
    state.run, altered = defaults.resumed(before, flags)
    if altered and at.step:
        at.changed_at = sorted({*at.changed_at, at.step})
    if any(getattr(before, name) != getattr(state.run, name) for name in _OF_THE_LOSS):
        at.least_loss, at.rescore = math.inf, True
    at.rescore |= before.measure != state.run.measure
    state.config = replace(state.config, dropout=state.run.dropout)
    return state


def _resume_text(state: Checkpoint, owner: Owner, pairs: Sequence[Rows]) -> None:
    """Text that is given must be the run's. Without any, it is read only to mend the ids."""
    at, work = state.position, owner.path / WORK
    damaged = tokenised.damaged(work, at.corpus)
    if not pairs and damaged:
        if not state.run.can_read_again("src", "tgt"):
            raise UserError(f"{damaged}: give --src and --tgt, and it is made again")
        pairs = texts(state.run.flags())
    if not pairs:
        return
    with set_aside(*pairs) as text:
        if damaged or not tokenised.holds(work, text, state.tokenizer, state.config):
            with tokenised.made(text, state.tokenizer, state.config) as ids:
                if ids.fingerprint != at.corpus:
                    raise UserError(
                        "cannot resume: --src and --tgt are not the text that the run began with"
                    )
                _, at.parts = ids.store(owner)


def _kept_valid(state: Checkpoint, out: Path) -> Valid | None:
    path, wanted = out / VALID, state.position.valid
    if not wanted:
        return None
    if path.is_file() and hashlib.sha256(data := path.read_bytes()).hexdigest() == wanted:
        sources, targets = json.loads(data)
        return sources, targets
    readable = state.run.can_read_again("valid_src", "valid_tgt")
    if readable and (valid := valid_text(state.run.flags())):
        return valid
    raise UserError(
        f"this run keeps its best model by valid text, and {path} is missing or damaged: "
        "give --valid-src and --valid-tgt"
    )


def check_free(owner: Owner) -> None:
    """What a run left before its first checkpoint is no loss."""
    work = [] if (owner.path / UNSTARTED).exists() else [*tokenised.FILES, "valid.json", "text-*"]
    owner.check_free([METRICS, RECIPE, *(f"{WORK}/{name}" for name in ("step-*", *work))])

"""Sets a run up, new or resumed, and refuses one that would lose work."""

import hashlib
import json
import logging
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from glat_fast.atomic import write_atomically
from glat_fast.errors import UserError
from glat_fast.model import archs, folder, loading
from glat_fast.model.config import PRESETS
from glat_fast.model.parts import Parts
from glat_fast.parallel import Pair
from glat_fast.tokenizer import Tokenizer
from glat_fast.training import place, student, tokenised
from glat_fast.training.checkpoint import WEIGHT, WORK, Checkpoint, Position
from glat_fast.training.inputs import Inputs, Valid
from glat_fast.training.request import Request
from glat_fast.training.settings import NETWORK, Settings, flag, shaped
from glat_fast.training.text import Text, set_aside

log = logging.getLogger(__name__)


class Start(NamedTuple):
    run: Checkpoint
    valid: Valid | None


def initial(request: Request) -> Parts:
    """The model of --init. Of its shape, only `FREE_SHAPE` can change.

    A student goes on alone, since its teacher would overrule all that it learns. With the teacher's
    --arch, the result is the student with that teacher, which is the one to train.
    """
    both = loading.read(request.inputs.init, request.inputs.prefix)
    if both.teacher is not None and request.given.get("arch") == both.teacher.config.arch:
        return replace(both, teacher=_reshaped(both.teacher, request))
    return _reshaped(replace(both, teacher=None), request)


def _reshaped(parts: Parts, request: Request) -> Parts:
    shape = request.shape
    for key, value in (shape | request.given).items():
        if key in ("arch", *NETWORK) and value != (own := getattr(parts.config, key)):
            raise UserError(f"cannot have {flag(key)} {value}: the model of --init has {own}")
    Settings.fresh(request.given, shape, parts.config)
    if "upsampling" in shape and parts.config.form.own_blank and parts.config.copy == "projected":
        parts = student.stretched(parts, shape["upsampling"])
    weights = parts.weights
    if "shortlist" in shape:  # it is then made from this run's text
        weights = {key: weight for key, weight in weights.items() if weight.is_floating_point()}
    return replace(parts, config=replace(parts.config, **shape), weights=weights)


def begin(request: Request, texts: Sequence[Iterable[Pair]], valid: Valid | None) -> Start:
    """The run, with its text tokenised under `request.out`. A resumed one needs no text."""
    out = request.out
    if request.resume:
        run = _resumed(request)
        valid = valid or _kept_valid(run, out)
        if run.settings.patience and not valid:
            raise UserError("--patience needs --valid-src")
        _resume_text(run, out / WORK, texts)
    else:
        place.check_free(out)
        with set_aside(*texts) as text:
            run = _from(request.init(text), request) if request.init else _new(request, text)
            with tokenised.made(text, run.tokenizer, run.config) as ids:
                (out / WORK).mkdir(parents=True, exist_ok=True)
                (out / place.UNSTARTED).touch()
                run.position.corpus, run.position.parts = ids.store(out / WORK)
    at = run.position
    if run.settings.weight and len(run.settings.weight) != (count := len(at.parts) or 1):
        raise UserError(f"the run has {count} --src: give a --weight for each")
    if valid:
        write_atomically(out / place.VALID, json.dumps(valid).encode())
        if at.valid != (fingerprint := _fingerprint(valid)):
            if at.valid:
                log.warning("the valid text has changed, so the best model is chosen afresh")
            at.valid, at.best_bleu, at.best, at.stale = fingerprint, -1, [], 0
    return Start(run, valid)


def _new(request: Request, text: Text) -> Checkpoint:
    settings, inputs = Settings.fresh(request.given, request.shape), request.inputs.absolute()
    preset = PRESETS[settings.preset]
    if request.inputs.tokenizer is None:
        inputs = replace(inputs, vocab_size=(size := inputs.vocab_size or preset.vocab_size))
        tokenizer = Tokenizer.train(text.lines(), size)
    else:
        tokenizer = Tokenizer.load(Path(request.inputs.tokenizer))
    fields: dict[str, Any] = {
        "arch": settings.arch,
        "vocab_size": len(tokenizer),
        "dropout": settings.dropout,
        "copy": archs.named(settings.arch).default_copy,
    }
    if preset.shortlist >= len(tokenizer):  # a small text has nothing to leave out
        fields["shortlist"] = 0
    config = shaped(preset, fields | request.shape)
    return Checkpoint(settings, config, tokenizer, Position(), {}, inputs)


def _from(model: Parts, request: Request) -> Checkpoint:
    partner = model.teacher
    if partner is not None and request.given.get("arch") == partner.config.arch:
        model, partner = partner, replace(model, teacher=None)
    assert model.tokenizer is not None
    settings = replace(Settings.fresh(request.given, {}, model.config), compact=model.compact)
    config = replace(model.config, dropout=settings.dropout)
    tensors = {WEIGHT + name: weight for name, weight in model.weights.items()}
    inputs = request.inputs.absolute()
    at, ranking = Position(), model.ranking
    return Checkpoint(settings, config, model.tokenizer, at, tensors, inputs, ranking, partner)


def _resumed(request: Request) -> Checkpoint:
    run, new = Checkpoint.load(request.out), request.inputs.absolute()
    if new.tokenizer is not None and Path(new.tokenizer).read_bytes() != run.tokenizer.proto:
        raise UserError(f"cannot resume with --tokenizer {new.tokenizer}: the run has another")
    # A larger size is what the same command asks for, when the text had fewer pieces.
    if (size := new.vocab_size) is not None and size < len(run.tokenizer):
        raise UserError(f"cannot resume with --vocab-size {size}: the run has {len(run.tokenizer)}")
    for name, value in request.shape.items():
        if value != (old := getattr(run.config, name)):
            raise UserError(f"cannot resume with {flag(name)} {value}: the run has {old}")
    run.settings = run.settings.resumed(request.given)
    _report_changes(run.inputs, new)
    run.inputs = run.inputs.updated(new)
    run.config = replace(run.config, dropout=run.settings.dropout)
    run.partner = _partner(run, request.out)
    return run


def _partner(run: Checkpoint, out: Path) -> Parts | None:
    """The folder's. If that is damaged, a drafter may still be found where the run began."""
    with suppress(UserError):
        return run.own_and_partner(folder.read(out))[1]
    if run.config.architecture.causal and (origin := run.inputs.init) is not None:
        with suppress(UserError):
            if (path := loading.own_folder(origin)) is not None:
                return run.own_and_partner(folder.read(path).with_prefix(run.inputs.prefix))[1]
    return None


def _report_changes(old: Inputs, new: Inputs) -> None:
    for name in ("init", "prefix", "device", "precision", "threads"):
        if None not in (values := (getattr(new, name), getattr(old, name))) and len({*values}) > 1:
            verb = "cannot become" if name in ("init", "prefix") else "is now"
            log.warning("%s %s %s; the run had %s", flag(name), verb, *values)


def _resume_text(run: Checkpoint, work: Path, texts: Sequence[Iterable[Pair]]) -> None:
    """Text that is given must be the run's. Without any, it is read only to mend the ids."""
    at = run.position
    damaged = tokenised.damaged(work, at.corpus)
    if not texts and damaged:
        if not run.inputs.can_read_again("src", "tgt"):
            raise UserError(f"{damaged}: give --src and --tgt, and it is made again")
        texts = run.inputs.texts()
    if not texts:
        return
    with set_aside(*texts) as text:
        if damaged or not tokenised.holds(work, text, run.tokenizer, run.config):
            with tokenised.made(text, run.tokenizer, run.config) as ids:
                if ids.fingerprint != at.corpus:
                    raise UserError(
                        "cannot resume: --src and --tgt are not the text that the run began with"
                    )
                _, at.parts = ids.store(work)


def _kept_valid(run: Checkpoint, out: Path) -> Valid | None:
    path, wanted = out / place.VALID, run.position.valid
    if not wanted:
        return None
    if path.is_file() and hashlib.sha256(data := path.read_bytes()).hexdigest() == wanted:
        sources, targets = json.loads(data)
        return sources, targets
    readable = run.inputs.can_read_again("valid_src", "valid_tgt")
    if readable and _fingerprint(valid := run.inputs.valid()) == wanted:
        return valid
    raise UserError(
        f"this run keeps its best model by BLEU, and {path} is missing or damaged: "
        "give --valid-src and --valid-tgt"
    )


def _fingerprint(valid: Valid | None) -> str:
    return hashlib.sha256(json.dumps(valid).encode()).hexdigest()

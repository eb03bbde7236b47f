"""Sets a run up, new or resumed, and refuses one that would lose work."""

import hashlib
import json
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import torch

from glat_fast import archs
from glat_fast.archs.config import PRESETS
from glat_fast.atomic import lock, write_atomically
from glat_fast.errors import UserError
from glat_fast.store import folder, loading
from glat_fast.store.stored_model import StoredModel
from glat_fast.text.parallel import Pair
from glat_fast.text.tokenizer import Tokenizer
from glat_fast.training import defaults, student, tokenised
from glat_fast.training.checkpoint import (
    CHECKPOINT,
    UNSTARTED,
    VALID,
    WEIGHT,
    WORK,
    Checkpoint,
    Position,
)
from glat_fast.training.flags import RECIPE, located
from glat_fast.training.metrics import METRICS
from glat_fast.training.run import NETWORK, Valid, flag, texts, valid_text
from glat_fast.training.tokenised import Text, set_aside

log = logging.getLogger(__name__)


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
    out: Path,
    resume: bool,
    flags: dict[str, Any],
    pairs: Sequence[Iterable[Pair]],
    valid: Valid | None,
    first_model: Callable[[Text], StoredModel] | None = None,
) -> Start:
    """The run, with its text tokenised under `out`. A resumed one needs no text."""
    flags = located(flags, Path.cwd())
    if resume:
        state = _resumed(out, flags)
        valid = valid or _kept_valid(state, out)
        if state.run.patience and not valid:
            raise UserError("--patience needs --valid-src")
        _resume_text(state, out / WORK, pairs)
    else:
        check_free(out)
        with set_aside(*pairs) as text:
            state = _from(first_model(text), flags) if first_model else _new(flags, text)
            with tokenised.made(text, state.tokenizer, state.config) as ids:
                (out / WORK).mkdir(parents=True, exist_ok=True)
                (out / UNSTARTED).touch()
                state.position.corpus, state.position.parts = ids.store(out / WORK)
    at = state.position
    if state.run.weight and len(state.run.weight) != (count := len(at.parts) or 1):
        raise UserError(f"the run has {count} --src: give a --weight for each")
    if valid:
        write_atomically(out / VALID, json.dumps(valid).encode())
        if at.valid != (fingerprint := _fingerprint(valid)):
            if at.valid:
                log.warning("the valid text has changed, so the best model is chosen afresh")
            at.valid, at.best_bleu, at.best, at.stale = fingerprint, -1, [], 0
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


def _resumed(out: Path, flags: dict[str, Any]) -> Checkpoint:
    state, path = Checkpoint.load(out), flags.get("tokenizer")
    if path is not None and Path(path).read_bytes() != state.tokenizer.proto:
        raise UserError(f"cannot resume with --tokenizer {path}: the run has another")
    # A larger size is what the same command asks for, when the text had fewer pieces.
    if (size := flags.get("vocab_size", own := len(state.tokenizer))) < own:
        raise UserError(f"cannot resume with --vocab-size {size}: the run has {own}")
    for name, value in defaults.shape_of(flags).items():
        if value != (old := getattr(state.config, name)):
            raise UserError(f"cannot resume with {flag(name)} {value}: the run has {old}")
    state.run, altered = defaults.resumed(state.run, flags)
    if altered and (at := state.position).step:
        at.changed_at = sorted({*at.changed_at, at.step})
    state.config = replace(state.config, dropout=state.run.dropout)
    state.partner = _partner(state, out)
    return state


def _partner(state: Checkpoint, out: Path) -> StoredModel | None:
    """The folder's. If that is damaged, a drafter may still be found where the run began."""
    with suppress(UserError):
        return state.own_and_partner(folder.read(out))[1]
    if state.config.causal and (origin := state.run.init) is not None:
        with suppress(UserError):
            if (path := loading.own_folder(origin)) is not None:
                return state.own_and_partner(folder.read(path).with_prefix(state.run.prefix))[1]
    return None


def _resume_text(state: Checkpoint, work: Path, pairs: Sequence[Iterable[Pair]]) -> None:
    """Text that is given must be the run's. Without any, it is read only to mend the ids."""
    at = state.position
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
                _, at.parts = ids.store(work)


def _kept_valid(state: Checkpoint, out: Path) -> Valid | None:
    path, wanted = out / VALID, state.position.valid
    if not wanted:
        return None
    if path.is_file() and hashlib.sha256(data := path.read_bytes()).hexdigest() == wanted:
        sources, targets = json.loads(data)
        return sources, targets
    readable = state.run.can_read_again("valid_src", "valid_tgt")
    if readable and _fingerprint(valid := valid_text(state.run.flags())) == wanted:
        return valid
    raise UserError(
        f"this run keeps its best model by BLEU, and {path} is missing or damaged: "
        "give --valid-src and --valid-tgt"
    )


def _fingerprint(valid: Valid | None) -> str:
    return hashlib.sha256(json.dumps(valid).encode()).hexdigest()


@contextmanager
def locked(out: Path) -> Iterator[None]:
    """One job at a time. A refused run leaves no folder."""
    if out.exists() and not out.is_dir():
        raise UserError(f"--out {out} is a file, not a folder")
    made = [path for path in (out, *out.parents) if not path.exists()]
    out.mkdir(parents=True, exist_ok=True)
    with (out / ".lock").open("ab") as file:
        lock(file, f"another job is training in {out}")
        try:
            yield
        finally:
            (out / ".lock").unlink(missing_ok=True)
            with suppress(OSError):
                for path in made:
                    path.rmdir()


def check_free(out: Path) -> None:
    """`out` must be able to take a new run."""
    names = [CHECKPOINT, METRICS, RECIPE, *folder.FILES, *folder.EXTRA_FILES]
    names += [str(path.relative_to(out)) for path in sorted(out.glob(f"{WORK}/step-*"))]
    if not (out / UNSTARTED).exists():
        names += [VALID, *(f"{WORK}/{name}" for name in tokenised.FILES)]
    for name in names:
        if (out / name).exists():
            advice = "add --resume, or choose" if name == CHECKPOINT else "choose"
            raise UserError(f"{out} already holds {name}: {advice} another --out")

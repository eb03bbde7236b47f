"""`train`, and what `convert` and `prune` share of it: taking a run from its flags to its end."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from inspect import Signature, signature
from pathlib import Path
from typing import Any, ParamSpec

from glat_fast import hardware
from glat_fast.errors import UserError
from glat_fast.store.owner import CHECKPOINT, WORK, Owner
from glat_fast.training import defaults, metrics, start
from glat_fast.training.checkpoint import recorded_run
from glat_fast.training.corpus import Corpus
from glat_fast.training.flags import checked
from glat_fast.training.learner import Loss, own_loss
from glat_fast.training.loop import Callback, Trainer
from glat_fast.training.ranks import Ranks, joined
from glat_fast.training.run import FLAGS, PATHS, Run, flag, listed, text_files, texts, valid_text
from glat_fast.training.validation import Measure

log = logging.getLogger(__name__)

_OF_THE_MACHINE = ("encoding", "device", "precision", "threads", "tensorboard")
_Path = str | os.PathLike[str]
_P = ParamSpec("_P")


@dataclass(frozen=True)
class Result:
    """It also serves as the path of its folder."""

    folder: Path
    steps: int
    valid_bleu: float | None  # of the model in the folder
    finished: bool  # if not, a callback stopped it, and it can be resumed

    def __fspath__(self) -> str:
        return os.fspath(self.folder)


@dataclass(frozen=True, kw_only=True)
class _Keywords(Run):
    """What `train` takes beyond a run's settings, or in more forms than a run stores."""

    out: _Path | None = None
    config: _Path | None = None
    resume: bool = False
    callbacks: Iterable[Callback] = ()
    src: _Path | Sequence[_Path] | None = None  # type: ignore[assignment]
    tgt: _Path | Sequence[_Path] | None = None  # type: ignore[assignment]
    valid_src: _Path | None = None  # type: ignore[assignment]
    valid_tgt: _Path | None = None  # type: ignore[assignment]
    init: _Path | None = None  # type: ignore[assignment]
    tokenizer: _Path | None = None  # type: ignore[assignment]
    glance_ratio: float | str | Callable[[int, int], float] | None = None  # type: ignore[assignment]


def _taking(keywords: Callable[_P, Any]) -> Callable[[Callable[..., Result]], Callable[_P, Result]]:
    """Gives a function the signature of `keywords`. It is still passed only what was given."""

    def decorate(function: Any) -> Any:
        every = signature(keywords).parameters.values()
        own = [each for each in every if each.name in (*FLAGS, "callbacks")]
        function.__signature__ = Signature(own, return_annotation=Result)
        return function

    return decorate


@_taking(_Keywords)
def train(*, callbacks: Iterable[Callback] = (), **keywords: Any) -> Result:
    """Train a model on parallel text. The keywords are the flags of `glat-fast train`.

    `glance_ratio` may also be a function of the step and the number of steps. Raises ValueError
    for a mistake or a run that diverges. Ctrl-C or SIGTERM saves, and raises KeyboardInterrupt.
    """
    flags = checked(keywords, FLAGS)
    out, resume = Path(flags.pop("out")), flags.pop("resume", False)
    if resume and "src" in flags and not (out / CHECKPOINT).exists():
        log.info("there is nothing to resume: starting at the first step")
        resume = False
    _check(flags, resume)
    recorded = recorded_run(out).flags() if resume else {}
    here = {name: recorded[name] for name in _OF_THE_MACHINE if name in recorded} | flags
    if here.get("tensorboard"):
        metrics.check_tensorboard()

    def begin() -> start.Start:
        valid, model = valid_text(here), None
        if "init" in flags and not resume:
            model = start.initial(flags)
            fits_fp16 = (model.teacher or model).config.form.fits_fp16
            hardware.resolve_precision(here.get("precision"), ranks.device, fits_fp16=fits_fp16)
        first_model = None if model is None else lambda text: model
        return start.begin(owner, resume, flags, texts(here), valid, first_model)

    with in_charge_of(out, here) as (owner, ranks):
        hardware.resolve_precision(here.get("precision"), ranks.device)
        return finish(ranks.prepare(begin), owner, ranks, callbacks, keywords.get("glance_ratio"))


def _check(flags: dict[str, Any], resume: bool) -> None:
    """Before any file is read: the last may be hours away."""
    if "src" not in flags and not resume:
        raise UserError("--src is missing")
    if "prefix" in flags and "init" not in flags:
        raise UserError("--prefix is for the model of --init")
    for name in ("preset", "vocab_size", "tokenizer"):
        if name in flags and "init" in flags:
            raise UserError(f"{flag(name)} cannot be given with --init, whose model settles it")
    count = len(text_files(flags))
    for name in PATHS:
        for path in listed(flags.get(name)):
            if not os.path.exists(path):
                raise UserError(f"{flag(name)} {path}: No such file or directory")
    if not resume and "init" not in flags:
        defaults.fresh(flags)
    if not resume and "patience" in flags and "valid_src" not in flags:
        raise UserError("--patience needs --valid-src")
    if count and (weights := len(flags.get("weight", ()))) not in (0, count):
        raise UserError(f"there are {weights} --weight for {count} --src: give one for each")


@contextmanager
def in_charge_of(out: Path, flags: dict[str, Any]) -> Iterator[tuple[Owner, Ranks]]:
    """Joins the ranks, and has `out` to itself."""
    owner, threads = Owner(out), flags.get("threads")
    with (
        hardware.cpu_threads(threads),
        joined(flags.get("device"), threads) as ranks,
        ExitStack() as stack,
    ):
        ranks.first(lambda: stack.enter_context(owner.locked()))
        try:
            yield owner, ranks
        except (RuntimeError, MemoryError) as error:
            if not hardware.is_out_of_memory(error):
                raise
            advice = (
                "add --resume and" if (out / CHECKPOINT).exists() else "choose a smaller model, or"
            )
            raise UserError(
                f"out of memory on {ranks.device}: {advice} lower --batch-tokens "
                "(train's --accumulate keeps a step's size)"
            ) from None


def finish(
    begun: start.Start,
    owner: Owner,
    ranks: Ranks,
    callbacks: Iterable[Callback] = (),
    glance_ratio: Any = None,
    loss: Loss = own_loss,
) -> Result:
    (state, valid), run, at = begun, begun.state.run, begun.state.position
    if not ((out := owner.path) / WORK).is_dir():
        raise UserError(f"rank {ranks.index} cannot see {out}: every machine must share --out")
    fits_fp16 = state.config.form.fits_fp16
    precision = hardware.resolve_precision(run.precision, ranks.device, fits_fp16=fits_fp16)
    trainer = Trainer(
        state,
        owner,
        ranks,
        hardware.PRECISIONS[precision],
        data=Corpus(out / WORK, state.config, [*zip(at.parts, run.weight or (), strict=False)]),
        loss=loss,
        measure=Measure(state, valid) if valid and ranks.index == 0 else None,
        schedule=glance_ratio if callable(glance_ratio) else None,
    )
    where = ranks.device if ranks.count == 1 else f"{ranks.count} {ranks.device.type} ranks"
    log.info("%s, %s, on %s in %s, from step %d", run.arch, run.preset, where, precision, at.step)
    finished = trainer.train(list(callbacks))
    if not finished:
        log.info("stopped and saved at step %d; add --resume to go on", at.step)
        if trainer.interrupted:
            raise KeyboardInterrupt
    elif state.out_of_patience():
        log.info("stopped early: %d validations in a row brought no better score", at.stale)
    if finished and run.init and at.step and at.best_step == 0 and not at.averaged:
        log.warning("no step did better than the model that the run began with")
    log.info("%s holds %s", out, at.kept(run.measure))
    return Result(out, at.step, at.scores.bleu if at.scores else None, finished)

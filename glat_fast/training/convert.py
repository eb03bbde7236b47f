import logging
import os
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import zip_longest
from pathlib import Path
from typing import Any

from glat_fast import hardware
from glat_fast.errors import UserError
from glat_fast.inference.jobs.job import Job
from glat_fast.inference.model_spec import ModelSpec
from glat_fast.store import folder, loading, pairing
from glat_fast.store.owner import CHECKPOINT
from glat_fast.text.reading import open_lines
from glat_fast.training import bitext, defaults, lm, start, student
from glat_fast.training.checkpoint import UNSTARTED, WORK
from glat_fast.training.flags import checked
from glat_fast.training.loop import Callback
from glat_fast.training.run import CONVERT_FLAGS
from glat_fast.training.train import Result, finish, in_charge_of

log = logging.getLogger(__name__)


def convert(
    model: str | os.PathLike[str], /, *, callbacks: Iterable[Callback] = (), **keywords: Any
) -> Result:
    """Give an autoregressive model a one-pass student, from source text alone.

    The keywords are the flags of `glat-fast convert`, and `teacher=False` is --no-teacher. The
    rest is as in `train`.
    """
    flags = checked(keywords, CONVERT_FLAGS)
    out, keeps_teacher = Path(flags.pop("out")), flags.pop("teacher", True)
    resume = flags.pop("resume", False) and (out / CHECKPOINT).exists()
    sources, targets = ([*map(Path, flags.pop(name, ()))] for name in ("src", "tgt"))
    held_source, held_target = (flags.pop(name, None) for name in ("valid_src", "valid_tgt"))
    encoding, size = flags.pop("encoding", "utf-8"), flags.pop("vocab_size", None)
    if not sources or len(targets) > len(sources):
        raise UserError(f"there are {len(targets)} --tgt for {len(sources)} --src")
    job = Job(ModelSpec.of(model, prefix=flags.pop("prefix", None)))
    learned: list[Iterator[str]] = []  # on the first rank

    def begin() -> start.Start:
        if not resume:
            start.check_free(owner)
        teacher = loading.read(job.model.name, job.model.prefix)
        teacher = teacher.teacher or teacher
        config = student.student_config(teacher.config, flags)
        new = {} if resume or not pairing.can_draft(config) else defaults.NEW_STUDENT
        seed = defaults.fresh(new | flags, config).seed
        hardware.resolve_precision(
            flags.get("precision"), ranks.device, False, config.form.fits_fp16
        )

        if not resume:
            owner.write(UNSTARTED, b"")
        copied = partial(bitext.Bitext.copied, encoding=encoding, teacher=job.identity())
        texts = [
            copied(*files, stem=out / WORK / f"text-{number}")
            for number, files in enumerate(zip_longest(sources, targets), 1)
        ]
        held = held_source and copied(
            Path(held_source), held_target and Path(held_target), stem=out / WORK / "valid"
        )
        for text in filter(None, (*texts, held)):
            _label(job, text, str(ranks.device))
        pairs, valid = bitext.split(texts, held)
        learned.append(target for _, target in bitext.split(texts, held)[0])
        if valid and not held_target:
            whose = "--tgt" if targets and not held else "the teacher's translations"
            log.info("valid BLEU is against %s, on %d held-out lines", whose, len(valid[0]))

        first_model = partial(student.student, teacher, config, size, seed)
        begun = start.begin(owner, resume, new | flags, [pairs], valid, first_model)
        kept = keeps_teacher and pairing.can_draft(begun.state.config)
        begun.state.partner = teacher.rounded() if kept else None
        return begun

    def add_language_model() -> None:
        alone = folder.read(out, with_teacher=False)
        if alone.fusion is None:
            made = lm.estimated(alone, learned[0])
            owner.save_fusion(lm.tuned(alone, made, begun.valid, ranks.device))

    with in_charge_of(out, flags) as (owner, ranks):
        begun = ranks.prepare(begin)
        result = finish(begun, owner, ranks, callbacks, keywords.get("glance_ratio"))
        if result.finished and pairing.can_draft(begun.state.config):
            ranks.first(add_language_model)
    return result


def _label(job: Job, text: bitext.Bitext, device: str) -> None:
    """The teacher's work is always taken up again."""
    if not text.target.exists():
        log.info("the teacher translates %d lines", text.lines)
        with open_lines(text.source, "utf-8") as reader:
            job.run(device, reader, text.target)

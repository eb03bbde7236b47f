import logging
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from glat_fast.atomic import partial_path
from glat_fast.cli import job, options, run
from glat_fast.errors import UserError
from glat_fast.reading import open_lines
from glat_fast.training.request import Request
from glat_fast.training.settings import NEW_STUDENT, Settings, parse_glance_ratio

if TYPE_CHECKING:
    from glat_fast.training.lessons import Lesson
    from glat_fast.translation.plan import Plan

log = logging.getLogger(__name__)


def convert(
    origin: Annotated[
        str,
        Option("--from", metavar="NAME|DIR", help="A T5 or Marian model, or an at model of ours."),
    ],
    src: Annotated[
        list[Path],
        Option(metavar="FILE", help="Source sentences, one on each line. May be given again."),
    ],
    out: options.Out,
    tgt: Annotated[
        list[Path] | None,
        Option(
            metavar="FILE",
            help="Translations of the --src in the same place. The teacher translates the rest.",
        ),
    ] = None,
    prefix: options.Prefix = None,
    valid_src: options.ValidSource = None,
    valid_tgt: Annotated[
        Path | None, Option(metavar="FILE", help="Its translations. [default: the teacher's]")
    ] = None,
    steps: options.Steps = None,
    minutes: options.Minutes = None,
    resume: options.ResumeRun = False,
    arch: Annotated[str | None, Option(metavar="glat-ctc|dag", help="[default: glat-ctc]")] = None,
    teacher: Annotated[
        bool, Option(help="Keep the teacher in the folder, to verify the student's drafts.")
    ] = True,
    decoder_layers: Annotated[
        int | None, Option(min=1, metavar="N", help="[default: half of the teacher's]")
    ] = None,
    upsampling: options.Upsampling = None,
    vocab_size: Annotated[
        int | None,
        Option(min=1, metavar="N", help="Keep the pieces that the text uses most. [default: all]"),
    ] = None,
    shortlist: options.ShortlistSize = None,
    thaw: options.Thaw = None,
    bigram_from: options.BigramFrom = None,
    glance_ratio: options.GlanceRatio = None,
    glance_until: options.GlanceUntil = None,
    optimizer: options.Optimizer = None,
    lr: options.Rate = None,
    seed: options.Seed = None,
    device: options.Device = None,
    precision: options.Precision = None,
    threads: options.Threads = None,
    batch_tokens: options.BatchTokens = None,
    encoding: options.Encoding = "utf-8",
) -> None:
    """Give a pretrained translator a one-pass student, from source text alone."""
    targets: list[Path | None] = [*(tgt or ())]
    if len(targets) > len(src):
        raise UserError(f"there are {len(targets)} --tgt for {len(src)} --src")
    targets += [None] * (len(src) - len(targets))
    if valid_tgt is not None and valid_src is None:
        raise UserError("--valid-tgt needs --valid-src")
    given = options.given(
        steps=steps,
        minutes=minutes,
        thaw=thaw,
        bigram_from=bigram_from,
        glance_until=glance_until,
        optimizer=optimizer,
        lr=lr,
        seed=seed,
        batch_tokens=batch_tokens,
    )
    given |= {} if glance_ratio is None else parse_glance_ratio(glance_ratio)
    given |= (chosen := options.given(arch=arch))
    shape = options.given(decoder_layers=decoder_layers, upsampling=upsampling, shortlist=shortlist)

    from glat_fast import hardware
    from glat_fast.model import loading, pairing
    from glat_fast.training import lessons, place, start, student
    from glat_fast.training.checkpoint import CHECKPOINT, WORK
    from glat_fast.translation.plan import Plan

    resume = resume and (out / CHECKPOINT).exists()  # the teacher's work is always taken up again
    given = given if resume or arch == "dag" else NEW_STUDENT | given
    plan = Plan(model=origin, prefix=prefix, precision=None, batch_tokens=None)

    learned: list[Iterator[str]] = []  # on the first rank

    def begin() -> tuple[Any, Any]:
        if not resume:
            place.check_free(out)
        parts, wanted = loading.read(origin, prefix), student.Shape(**shape, **chosen)
        parts = parts.teacher or parts
        settings = Settings.fresh(given, {}, wanted.config(parts.config))
        hardware.resolve_precision(precision, ranks.device, False, parts.config.form.fits_fp16)
        (out / WORK).mkdir(parents=True, exist_ok=True)
        copied = partial(lessons.Lesson.copied, encoding=encoding, teacher=plan.identity())
        texts = [
            copied(*files, stem=out / WORK / f"text-{number}")
            for number, files in enumerate(zip(src, targets, strict=True), 1)
        ]
        held = copied(valid_src, valid_tgt, stem=out / WORK / "valid") if valid_src else None
        for lesson in filter(None, (*texts, held)):
            _teach(plan, lesson, str(ranks.device))
        pairs, valid = lessons.split(texts, held)
        learned.append(target for _, target in lessons.split(texts, held)[0])
        if valid and not valid_tgt:
            whose = "--tgt" if tgt and not held else "the teacher's translations"
            log.info("valid BLEU is against %s, on %d held-out lines", whose, len(valid[0]))
        init = partial(student.student, parts, wanted, vocab_size, settings.seed)
        request = Request(out=out, resume=resume, given=given, shape=shape, init=init)
        begun = start.begin(request, [pairs], valid)
        kept = teacher and pairing.can_draft(begun.run.config)
        begun.run.partner = parts.rounded() if kept else None
        return begun

    with run.job(out, device, threads) as ranks:
        checkpoint, valid = ranks.prepare(begin)
        run.train(checkpoint, valid, out, ranks, precision)
        ranks.first(lambda: _add_language_model(out, learned[0], valid, ranks.device))


def _add_language_model(out: Path, lines: Iterator[str], valid: Any, device: Any) -> None:
    from glat_fast.model import folder
    from glat_fast.training import ranking

    if ranking.suits((parts := folder.read(out, with_teacher=False)).config):
        made = ranking.estimated(parts, lines)
        folder.save_ranking(out, ranking.tuned(parts, made, valid, device) if valid else made)


def _teach(plan: "Plan", lesson: "Lesson", device: str) -> None:
    if not lesson.target.exists():
        log.info("the teacher translates %d lines", lesson.lines)
        begun = partial_path(lesson.target).exists()
        with open_lines(lesson.source, "utf-8") as reader:
            job.run(plan, device, reader, lesson.source, lesson.target, resume=begun)

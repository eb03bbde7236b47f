from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from glat_fast.cli import options, run
from glat_fast.errors import UserError
from glat_fast.model.config import ARCHS, COPIES, PRESETS
from glat_fast.reading import pairs, read_pairs
from glat_fast.training.settings import (
    COUNTS,
    DISTANCES,
    LOSSES,
    REVEALS,
    SCHEDULES,
    Settings,
    flag,
    parse_glance_ratio,
)

if TYPE_CHECKING:
    from glat_fast.training.checkpoint import Checkpoint


def train(
    src: Annotated[Path, Option(metavar="FILE", help="Source sentences, one on each line.")],
    tgt: Annotated[Path, Option(metavar="FILE", help="Their translations.")],
    out: options.Out,
    init: Annotated[
        str | None,
        Option(metavar="NAME|DIR", help="Go on from this model's weights and tokenizer."),
    ] = None,
    prefix: options.Prefix = None,
    valid_src: options.ValidSource = None,
    valid_tgt: Annotated[Path | None, Option(metavar="FILE", help="Its translations.")] = None,
    arch: Annotated[str | None, Option(metavar="|".join(ARCHS), help="[default: glat-ctc]")] = None,
    preset: Annotated[str | None, Option(metavar="|".join(PRESETS), help="[default: tiny]")] = None,
    encoder_layers: Annotated[
        int | None, Option(min=1, max=100, metavar="N", help="[default: the preset's]")
    ] = None,
    decoder_layers: Annotated[
        int | None, Option(min=1, max=100, metavar="N", help="[default: the preset's]")
    ] = None,
    upsampling: options.Upsampling = None,
    shortlist: options.ShortlistSize = None,
    copy: Annotated[
        str | None,
        Option(metavar="|".join(COPIES), help="[default: soft]"),
    ] = None,
    steps: options.Steps = None,
    minutes: options.Minutes = None,
    vocab_size: Annotated[
        int | None, Option(min=1, max=1_000_000, metavar="N", help="Pieces in the tokenizer.")
    ] = None,
    tokenizer: Annotated[
        Path | None, Option(metavar="FILE", help="A SentencePiece model to use instead.")
    ] = None,
    seed: options.Seed = None,
    resume: options.ResumeRun = False,
    loss: Annotated[
        str | None,
        Option(
            metavar="|".join(LOSSES),
            help="For a CTC model. [default: bigram for a converted one, and else ctc]",
        ),
    ] = None,
    bigram_from: options.BigramFrom = None,
    thaw: options.Thaw = None,
    glance_ratio: options.GlanceRatio = None,
    glance_until: options.GlanceUntil = None,
    distance: Annotated[
        str | None,
        Option(metavar="|".join(DISTANCES), help="Counts the errors. [default: hamming]"),
    ] = None,
    glance_count: Annotated[
        str | None,
        Option(metavar="|".join(COUNTS), help="From the ratio to positions. [default: floor]"),
    ] = None,
    reveal: Annotated[
        str | None,
        Option(
            metavar="|".join(REVEALS),
            help="What CTC shows on a blank frame: the blank, or the next word. [default: aligned]",
        ),
    ] = None,
    share_dropout: Annotated[
        bool | None, Option(help="Give both passes one dropout mask. [default: yes]")
    ] = None,
    accumulate: Annotated[
        int | None,
        Option(min=1, max=4096, metavar="N", help="Batches in a step, on each rank. [default: 1]"),
    ] = None,
    lr: options.Rate = None,
    schedule: Annotated[
        str | None, Option(metavar="|".join(SCHEDULES), help="How the learning rate moves.")
    ] = None,
    dropout: Annotated[float | None, Option(metavar="P", help="[default: 0.1]")] = None,
    label_smoothing: Annotated[
        float | None, Option(metavar="E", help="[default: 0.1, and 0 with CTC]")
    ] = None,
    device: options.Device = None,
    precision: options.Precision = None,
    threads: options.Threads = None,
    batch_tokens: options.BatchTokens = None,
    encoding: options.Encoding = "utf-8",
) -> None:
    """Train a model on two files of parallel text: a new one with its tokenizer, or --init."""
    if (valid_src is None) != (valid_tgt is None):
        raise UserError("give --valid-src and --valid-tgt together")
    if vocab_size is not None and tokenizer is not None:
        raise UserError("give --vocab-size or --tokenizer, not both")
    given = options.given(
        arch=arch,
        preset=preset,
        seed=seed,
        steps=steps,
        minutes=minutes,
        batch_tokens=batch_tokens,
        schedule=schedule,
        loss=loss,
        bigram_from=bigram_from,
        thaw=thaw,
        glance_until=glance_until,
        distance=distance,
        glance_count=glance_count,
        reveal=reveal,
        share_dropout=share_dropout,
        accumulate=accumulate,
        lr=lr,
        dropout=dropout,
        label_smoothing=label_smoothing,
    )
    given |= {} if glance_ratio is None else parse_glance_ratio(glance_ratio)
    shape = options.given(
        encoder_layers=encoder_layers,
        decoder_layers=decoder_layers,
        upsampling=upsampling,
        shortlist=shortlist,
        copy=copy,
    )
    if init is None and prefix is not None:
        raise UserError("--prefix is for the model of --init")
    if init is not None:
        for name in options.given(preset=preset, vocab_size=vocab_size, tokenizer=tokenizer):
            raise UserError(f"{flag(name)} cannot be given with --init, whose model settles it")
    elif not resume:
        Settings.fresh(given, shape)  # a bad flag is reported before any text is read
    valid = read_pairs(valid_src, valid_tgt, encoding) if valid_src and valid_tgt else None

    from glat_fast import hardware
    from glat_fast.training import start
    from glat_fast.training.ranks import joined

    options.use_threads(threads)
    with joined(device) as ranks:
        hardware.resolve_precision(precision, ranks.device)

        def begin() -> "Checkpoint":
            model = None if init is None or resume else start.initial(init, prefix, given, shape)
            if model is not None:
                hardware.resolve_precision(
                    precision, ranks.device, False, model.config.form.fits_fp16
                )
            request = start.Request(
                out=out,
                resume=resume,
                given=given,
                shape=shape,
                vocab_size=vocab_size,
                tokenizer=tokenizer,
                init=None if model is None else lambda text: model,
            )
            return start.begin(request, pairs(src, tgt, encoding), valid)

        run.train(ranks.first(begin), valid, out, ranks, precision)

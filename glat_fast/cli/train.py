"""The flags of `train`. Each is None unless given, so that --config and --resume can fill it."""

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

from typer import Context, Option

from glat_fast.cli import options, run, train_flags
from glat_fast.model.config import ARCHS, COPIES, PRESETS
from glat_fast.training.request import Request
from glat_fast.training.settings import COUNTS, DISTANCES, LOSSES, REVEALS, SCHEDULES

if TYPE_CHECKING:
    from glat_fast.training.ranks import Ranks
    from glat_fast.training.start import Start

_PRESETS_OWN = "[default: the preset's]"


def train(
    context: Context,
    src: Annotated[
        list[str] | None,
        Option(
            metavar="FILE",
            help="Source sentences, one on each line. Without --tgt, each is followed by a tab "
            "and its translation. May be given again.",
        ),
    ] = None,
    tgt: Annotated[
        list[str] | None,
        Option(metavar="FILE", help="Translations of the --src in the same place."),
    ] = None,
    weight: Annotated[
        list[float] | None,
        Option(metavar="X", help="For each --src, how often an epoch has its pairs. [default: 1]"),
    ] = None,
    out: Annotated[str | None, Option(metavar="DIR", help="The model folder to write.")] = None,
    config: Annotated[
        str | None,
        Option(metavar="FILE", help="TOML with any of these flags as keys. A flag wins over it."),
    ] = None,
    init: Annotated[
        str | None,
        Option(
            metavar="NAME|DIR",
            help="Go on from this model's weights and tokenizer. The bundled one is 'default'. "
            "Of a student and its teacher, the student trains, unless --arch is at.",
        ),
    ] = None,
    prefix: options.Prefix = None,
    valid_src: Annotated[
        str | None,
        Option(metavar="FILE", help="Held-out text, whose BLEU picks the model to keep."),
    ] = None,
    valid_tgt: Annotated[
        str | None, Option(metavar="FILE", help="Its translations, unless it has them after a tab.")
    ] = None,
    validate_every: Annotated[
        int | None,
        Option(min=1, metavar="N", help="Steps. [default: a tenth of the run, at most 2,000]"),
    ] = None,
    patience: Annotated[
        int | None,
        Option(min=1, metavar="N", help="Stop after N validations in a row with no better BLEU."),
    ] = None,
    arch: Annotated[str | None, Option(metavar="|".join(ARCHS), help="[default: glat-ctc]")] = None,
    preset: Annotated[str | None, Option(metavar="|".join(PRESETS), help="[default: tiny]")] = None,
    encoder_layers: Annotated[
        int | None, Option(min=1, max=100, metavar="N", help=_PRESETS_OWN)
    ] = None,
    decoder_layers: Annotated[
        int | None, Option(min=1, max=100, metavar="N", help=_PRESETS_OWN)
    ] = None,
    width: Annotated[int | None, Option(min=2, max=16384, metavar="N", help=_PRESETS_OWN)] = None,
    feed_forward: Annotated[
        int | None, Option(min=1, max=65536, metavar="N", help="[default: 4 times the width]")
    ] = None,
    heads: Annotated[int | None, Option(min=1, max=256, metavar="N", help=_PRESETS_OWN)] = None,
    max_positions: Annotated[
        int | None,
        Option(
            min=4, max=4096, metavar="N", help="Of a sentence, after upsampling. [default: 256]"
        ),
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
        str | None, Option(metavar="FILE", help="A SentencePiece model to use instead.")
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
    softmax_pieces: Annotated[
        int | None,
        Option(
            min=0,
            metavar="N",
            help="The commonest pieces that a CTC step's softmax covers, beside the batch's own; "
            "0 for all. [default: 4,096 for a converted model, and else 0]",
        ),
    ] = None,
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
    optimizer: options.Optimizer = None,
    lr: options.Rate = None,
    schedule: Annotated[
        str | None, Option(metavar="|".join(SCHEDULES), help="How the learning rate moves.")
    ] = None,
    warmup: Annotated[
        int | None, Option(min=0, metavar="N", help=f"Steps to the peak rate. {_PRESETS_OWN}")
    ] = None,
    warmup_share: Annotated[
        float | None,
        Option(
            metavar="SHARE",
            help="The most of the run that warms up. [default: 0.2, and 1 with --warmup]",
        ),
    ] = None,
    weight_decay: Annotated[
        float | None, Option(metavar="X", help="[default: 0.01, and 0 for pretrained weights]")
    ] = None,
    clip_norm: Annotated[
        float | None, Option(metavar="X", help="The gradient's greatest norm. [default: 1]")
    ] = None,
    dropout: Annotated[float | None, Option(metavar="P", help="[default: 0.1]")] = None,
    label_smoothing: Annotated[
        float | None, Option(metavar="E", help="[default: 0.1, and 0 with CTC]")
    ] = None,
    device: options.Device = None,
    precision: options.Precision = None,
    threads: options.Threads = None,
    batch_tokens: options.BatchTokens = None,
    encoding: Annotated[
        str | None, Option(metavar="NAME", help="Of the text that is read. [default: utf-8]")
    ] = None,
    tensorboard: Annotated[
        bool | None, Option(help="Also write event files, under DIR/tensorboard. [default: no]")
    ] = None,
) -> None:
    """Train a model on parallel text: a new one with its tokenizer, or --init."""
    request = train_flags.request(context)
    from glat_fast import hardware
    from glat_fast.training import checkpoint, metrics

    inputs = request.inputs
    if request.resume:
        inputs = checkpoint.recorded_inputs(request.out).updated(inputs)
    if inputs.tensorboard:
        metrics.check_tensorboard()
    request = replace(request, inputs=replace(request.inputs, encoding=inputs.encoding))
    with run.job(request.out, inputs.device, inputs.threads) as ranks:
        hardware.resolve_precision(inputs.precision, ranks.device)
        begun = ranks.prepare(lambda: _begin(request, ranks))
        run.train(*begun, request.out, ranks, inputs.precision)


def _begin(request: Request, ranks: "Ranks") -> "Start":
    from glat_fast import hardware
    from glat_fast.training import start

    inputs, valid = request.inputs, request.inputs.valid()
    if inputs.init is not None and not request.resume:
        model = start.initial(request)
        fits_fp16 = (model.teacher or model).config.form.fits_fp16
        hardware.resolve_precision(inputs.precision, ranks.device, fits_fp16=fits_fp16)
        request = replace(request, init=lambda text: model)
    return start.begin(request, inputs.texts(), valid)

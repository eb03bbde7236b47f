"""Every setting of a training run, as one value. The flags of `train` and `convert` are its fields.

It imports no torch, so that --help is quick.
"""

import math
import os
from collections.abc import Iterator
from dataclasses import MISSING, dataclass, field, fields
from pathlib import Path
from typing import Any, NamedTuple

from glat_fast.errors import UserError
from glat_fast.text.parallel import Files, Pair, matched

Valid = tuple[list[str], list[str]]

WARMUP_SHARE = 0.2  # a short run warms up sooner
WEIGHT_DECAY, MAX_GRADIENT_NORM = 0.01, 1.0
OWN_SCHEDULE = "function"  # stands for a `glance_ratio` that is one, and so cannot be stored

PATHS = ("src", "tgt", "valid_src", "valid_tgt", "tokenizer")
# The fields of GLATConfig that have a flag. A trained model's weights settle the first lot.
NETWORK = ("encoder_layers", "decoder_layers", "width", "feed_forward", "heads", "copy")
FREE_SHAPE = ("max_positions", "upsampling", "shortlist")
SHAPE = (*NETWORK, *FREE_SHAPE)


class Flag(NamedTuple):
    kind: type
    help: str
    metavar: str = ""  # with bars in it, the choices
    least: float = -math.inf
    most: float = math.inf
    repeated: bool = False


def _text(help: str, metavar: str, default: Any = None, repeated: bool = False) -> Any:
    return field(default=default, metadata={"flag": Flag(str, help, metavar, repeated=repeated)})


def _count(help: str, least: int = 1, most: float = math.inf, default: Any = None) -> Any:
    return field(default=default, metadata={"flag": Flag(int, help, "N", least, most)})


def _real(help: str, least: float, most: float, default: Any = None, repeated: bool = False) -> Any:
    return field(default=default, metadata={"flag": Flag(float, help, "X", least, most, repeated)})


def _switch(help: str, default: bool | None) -> Any:
    return field(default=default, metadata={"flag": Flag(bool, help)})


_PRESET = "[default: the preset's]"
_ABOVE_0, _BELOW_1, _HUGE = 1e-30, 0.9999, 1e9


@dataclass(frozen=True, kw_only=True)
class Run:
    """Checkpoints hold these fields by name, and a default is for one that lacks the field.

    A new run's are those of `defaults.fresh`. None is a flag that was not given.
    """

    src: list[str] | None = _text(
        "Source sentences, one on each line. Without --tgt, each is followed by a tab and its "
        "translation. May be given again.",
        "FILE",
        repeated=True,
    )
    tgt: list[str] | None = _text(
        "Translations of the --src in the same place.", "FILE", repeated=True
    )
    # An epoch's order holds a pair once for each use.
    weight: list[float] | None = _real(
        "For each --src, how often an epoch has its pairs. [default: 1]", _ABOVE_0, 1000, None, True
    )
    valid_src: str | None = _text("Held-out text, whose score picks the model to keep.", "FILE")
    valid_tgt: str | None = _text("Its translations, unless it has them after a tab.", "FILE")
    encoding: str | None = _text("Of the text that is read. [default: utf-8]", "NAME")

    init: str | None = _text(
        "Go on from this model's weights and tokenizer. The bundled one is 'default'. "
        "Of a student and its teacher, the student trains, unless --arch is at.",
        "NAME|DIR",
    )
    prefix: str | None = _text("Goes before each sentence: a T5 task, or a language tag.", "TEXT")
    tokenizer: str | None = _text("A SentencePiece model to use instead.", "FILE")
    vocab_size: int | None = _count("Pieces in the tokenizer.", most=1_000_000)
    arch: str = _text(
        "glat-ctc, glat, ctc, nat, mask-predict, at, dag, or one that is installed. "
        "[default: glat-ctc]",
        "NAME",
        MISSING,
    )
    preset: str = _text("[default: tiny]", "tiny|fast|small|base", MISSING)
    encoder_layers: int | None = _count(_PRESET, most=100)
    decoder_layers: int | None = _count(_PRESET, most=100)
    width: int | None = _count(_PRESET, 2, 16384)
    feed_forward: int | None = _count("[default: 4 times the width]", most=65536)
    heads: int | None = _count(_PRESET, most=256)
    max_positions: int | None = _count("Of a sentence, after upsampling. [default: 256]", 4, 4096)
    upsampling: float | None = _real("CTC's frames for each source token, from 1 to 3.", 0, 100)
    shortlist: int | None = _count("Translate with N common pieces and each sentence's own.", 0)
    copy: str | None = _text("[default: soft]", "uniform|soft|projected")

    steps: int | None = _count("Updates in all; 0 writes an untrained model.", 0)
    minutes: float | None = _real("Train for this long instead.", _ABOVE_0, _HUGE)
    seed: int = _count("[default: 1]", 0, 2**63 - 1, MISSING)
    validate_every: int | None = _count("Steps. [default: a tenth of the run, at most 2,000]")
    patience: int | None = _count("Stop after N validations in a row with no better score.")
    measure: str = _text("The valid score that counts. [default: bleu]", "bleu|chrf|loss", "bleu")

    loss: str = _text(
        "For a CTC model. [default: bigram for a converted one, and else ctc]",
        "ctc|bigram|ngram",
        "ctc",
    )
    bigram_from: float = _real("The share of the run that CTC's loss has to itself.", 0, 1, 0.0)
    softmax_pieces: int = _count(
        "The commonest pieces that a CTC step's softmax covers, beside the batch's own; "
        "0 for all. [default: 4,096 for a converted model, and else 0]",
        least=0,
        default=0,
    )
    label_smoothing: float = _real("[default: 0.1, and 0 with CTC]", 0, _BELOW_1, MISSING)
    dropout: float = _real("[default: 0.1]", 0, _BELOW_1, MISSING)
    glance_ratio: str = _text(
        "Positions revealed for each error. [default: 0.5:0.3]", "A[:B]", MISSING
    )
    glance_until: float = _real("The share of the run that glances.", 0, 1, 1.0)
    distance: str = _text(
        "Counts the errors. [default: hamming]", "hamming|levenshtein|lcs", "hamming"
    )
    glance_count: str = _text(
        "From the ratio to positions. [default: floor]", "floor|round|bernoulli", "floor"
    )
    reveal: str = _text(
        "What CTC shows on a blank frame: the blank, or the next word. [default: aligned]",
        "aligned|next",
        "aligned",
    )
    share_dropout: bool = _switch("Give both passes one dropout mask. [default: yes]", False)

    batch_tokens: int = _count("Positions in a batch, after CTC's upsampling.", default=MISSING)
    accumulate: int = _count("Batches in a step, on each rank. [default: 1]", 1, 4096, 1)
    thaw: int | None = _count(
        "Freeze the embedding, and the encoder but for its top N layers. "
        "[default: 0 for a converted model, and else nothing is frozen]",
        least=0,
    )
    optimizer: str = _text("soap gains more in a longer step. [default: adam]", "adam|soap", "adam")
    lr: float = _real(
        "The peak learning rate; for pretrained weights, over their size.", _ABOVE_0, _HUGE, MISSING
    )
    schedule: str = _text("How the learning rate moves.", "trapezoid|inverse-sqrt|linear", MISSING)
    warmup: int = _count(f"Steps to the peak rate. {_PRESET}", 0, default=MISSING)
    warmup_share: float = _real(
        "The most of the run that warms up. [default: 0.2, and 1 with --warmup]",
        _ABOVE_0,
        1,
        WARMUP_SHARE,
    )
    weight_decay: float = _real(
        "[default: 0.01, and 0 for pretrained weights]", 0, _BELOW_1, WEIGHT_DECAY
    )
    clip_norm: float = _real(
        "The gradient's greatest norm. [default: 1]", _ABOVE_0, _HUGE, MAX_GRADIENT_NORM
    )

    device: str | None = _text("cpu, cuda or cuda:N. [default: a GPU if there is one]", "NAME")
    precision: str | None = _text("fp32, bf16 or fp16. [default: the fastest]", "NAME")
    threads: int | None = _count("CPU threads. [default: one for each core]", most=1024)
    tensorboard: bool | None = _switch("Also write event files, under DIR/tensorboard.", None)

    # These follow from the command, and the model that the run starts from.
    command: str = "train"  # whose loss it has; convert's is train's
    relative_rates: bool = False
    compact: bool = False  # the folder gets int8 weights

    def __post_init__(self) -> None:
        if self.loss != "ctc" and self.label_smoothing:
            raise UserError(f"--label-smoothing is for --loss ctc, not {self.loss}")

    def flags(self) -> dict[str, Any]:
        return {name: x for name, x in vars(self).items() if name in FLAGS and x is not None}

    def can_read_again(self, *names: str) -> bool:
        """Not a pipe, nor a file that has gone."""
        paths = [path for name in names for path in listed(getattr(self, name))]
        return bool(paths) and all(map(os.path.isfile, paths))

    def fraction_done(self, step: int, seconds: float) -> float:
        if self.minutes is not None:
            return min(1, seconds / (60 * self.minutes))
        return min(1, step / self.steps) if self.steps else 1

    def learning_rate(self, step: int, done: float) -> float:
        """For the update after `step` earlier ones."""
        if self.schedule == "linear":
            return self.lr * (1 - done * 29 / 30)  # the paper's goes from 3e-4 to 1e-5
        warmed = max((step + 1) / max(self.warmup, 1), done / self.warmup_share)
        if self.schedule == "inverse-sqrt":
            return self.lr * min(warmed, 1 / math.sqrt(warmed))
        return self.lr * min(warmed, 1, 2 * (1 - done))

    def glances(self, done: float) -> bool:
        return done < self.glance_until or self.glance_until == 1

    def linear_ratio(self, done: float) -> float:
        start, end = map(float, self.glance_ratio.split(":"))
        return start + done / self.glance_until * (end - start)


FLAGS: dict[str, Flag] = {
    "out": Flag(str, "The model folder to write.", "DIR"),
    "config": Flag(str, "TOML with any of these flags as keys. A flag wins over it.", "FILE"),
    "resume": Flag(bool, "Go on with the run in --out, under its own settings."),
    **{each.name: each.metadata["flag"] for each in fields(Run) if each.metadata},
}


def _reworded(**helps: str) -> dict[str, Flag]:
    return {
        name: FLAGS[name]._replace(help=text or FLAGS[name].help) for name, text in helps.items()
    }


CONVERT_FLAGS = _reworded(
    src="Source sentences, one on each line. May be given again.",
    tgt="Translations of the --src in the same place. The teacher translates the rest.",
    valid_tgt="The translations of --valid-src. [default: the teacher's]",
    arch="glat-ctc, dag, or one that is installed and upsamples. [default: glat-ctc]",
    decoder_layers="[default: half of the teacher's]",
    vocab_size="Keep the pieces that the text uses most. [default: all]",
    **dict.fromkeys(("out", "resume", "prefix", "valid_src", "encoding", "steps", "minutes"), ""),
    **dict.fromkeys(("upsampling", "shortlist", "thaw", "bigram_from", "optimizer", "lr"), ""),
    **dict.fromkeys(("glance_ratio", "glance_until", "seed", "batch_tokens"), ""),
    **dict.fromkeys(("device", "precision", "threads"), ""),
) | {"teacher": Flag(bool, "Keep the teacher, to verify the student's drafts. [default: yes]")}


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def listed(paths: str | list[str] | None) -> list[str]:
    return [paths] if isinstance(paths, str) else paths or []


def text_files(flags: dict[str, Any]) -> list[Files]:
    return matched(*([*map(Path, listed(flags.get(name)))] for name in ("src", "tgt")))


def texts(flags: dict[str, Any]) -> list[Iterator[Pair]]:
    return [files.pairs(flags.get("encoding", "utf-8")) for files in text_files(flags)]


def valid_text(flags: dict[str, Any]) -> Valid | None:
    if "valid_src" not in flags:
        return None
    target = Path(flags["valid_tgt"]) if "valid_tgt" in flags else None
    return Files(Path(flags["valid_src"]), target, "--valid-tgt").read(
        flags.get("encoding", "utf-8")
    )

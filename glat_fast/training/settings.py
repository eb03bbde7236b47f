"""What a run was asked to do, and the defaults for what it was not told."""

import logging
import math
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple

from glat_fast.errors import UserError
from glat_fast.model import archs
from glat_fast.model.config import ARCHS, COPIES, PRESETS, GLATConfig
from glat_fast.model.form import LayerForm

log = logging.getLogger(__name__)

# The fields of GLATConfig that have a flag. A trained model's weights settle the first lot.
NETWORK = ("encoder_layers", "decoder_layers", "width", "feed_forward", "heads", "copy")
FREE_SHAPE = ("max_positions", "upsampling", "shortlist")
SHAPE = (*NETWORK, *FREE_SHAPE)
SCHEDULES = ("trapezoid", "inverse-sqrt", "linear")
DISTANCES = ("hamming", "levenshtein", "lcs")
COUNTS = ("floor", "round", "bernoulli")
REVEALS = ("aligned", "next")
LOSSES = ("ctc", "bigram", "ngram")
OPTIMIZERS = ("adam", "soap")
_CHOICES = {
    "optimizer": OPTIMIZERS,
    "loss": LOSSES,
    "arch": ARCHS,
    "preset": tuple(PRESETS),
    "schedule": SCHEDULES,
    "distance": DISTANCES,
    "glance_count": COUNTS,
    "reveal": REVEALS,
    "copy": COPIES,
}


class _Recipe(NamedTuple):
    steps: int
    batch_tokens: int  # before CTC's upsampling
    warmup: int
    schedule: str
    rates: dict[str, float]  # the peak learning rate under each schedule


_PAPER_RATES = {"trapezoid": 5e-4, "inverse-sqrt": 5e-4, "linear": 3e-4}
_TINY_RATES = {"trapezoid": 3e-3, "inverse-sqrt": 3e-3, "linear": 1e-3}
_RECIPES = {
    "tiny": _Recipe(10_000, 1024, 400, "trapezoid", _TINY_RATES),
    "fast": _Recipe(10_000, 1024, 400, "trapezoid", _TINY_RATES),
    "small": _Recipe(100_000, 4096, 4000, "inverse-sqrt", _PAPER_RATES),
    "base": _Recipe(300_000, 16384, 4000, "inverse-sqrt", _PAPER_RATES),
}
# For a run that starts from a model. The last two rates are shares of each weight's size.
_RECIPES |= {
    "continued": _Recipe(2000, 1024, 100, "trapezoid", dict.fromkeys(SCHEDULES, 3e-4)),
    "pretrained": _Recipe(2000, 1024, 100, "trapezoid", dict.fromkeys(SCHEDULES, 1e-3)),
    "student": _Recipe(10_000, 500, 30, "trapezoid", dict.fromkeys(SCHEDULES, 6e-3)),
}
_PRETRAINED = ("pretrained", "student")
_STUDENT: dict[str, Any] = {
    "loss": "bigram",
    "glance_until": 0.0,
    "thaw": 0,
    "softmax_pieces": 4096,
    "dropout": 0.0,
}
NEW_STUDENT = {"bigram_from": 0.1}  # what differs if it has had no training yet
WARMUP_SHARE = 0.2  # a short run warms up sooner
WEIGHT_DECAY = 0.01
MAX_GRADIENT_NORM = 1.0
MAX_WEIGHT = 1000  # an epoch's order holds a pair once for each use


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Checkpoints hold these fields by name."""

    arch: str
    preset: str
    seed: int
    steps: int | None
    minutes: float | None
    batch_tokens: int
    schedule: str
    lr: float
    warmup: int
    glance_start: float
    glance_end: float
    dropout: float
    label_smoothing: float
    # These defaults are for checkpoints that lack the field. A new run's are in `fresh`.
    distance: str = "hamming"
    glance_count: str = "floor"
    reveal: str = "aligned"
    share_dropout: bool = False
    accumulate: int = 1
    loss: str = "ctc"
    bigram_from: float = 0.0  # a share of the run, as is the next
    glance_until: float = 1.0
    softmax_pieces: int = 0  # the common ones that each step's softmax covers; 0 for all
    thaw: int | None = None  # see Tuning.of
    relative_rates: bool = False
    compact: bool = False  # the folder gets int8 weights
    weight: tuple[float, ...] | None = None  # of each --src: how often an epoch holds its pairs
    warmup_share: float = WARMUP_SHARE
    weight_decay: float = WEIGHT_DECAY
    clip_norm: float = MAX_GRADIENT_NORM
    validate_every: int | None = None
    patience: int | None = None
    optimizer: str = "adam"

    def __post_init__(self) -> None:
        if self.steps is not None and self.minutes is not None:
            raise UserError("give --steps or --minutes, not both")
        for name in ("lr", "minutes", "clip_norm"):
            if (value := getattr(self, name)) is not None and not 0 < value < 1e9:
                raise UserError(f"{flag(name)} must be above 0 and below 1e9, not {value}")
        for name in ("dropout", "label_smoothing", "weight_decay"):
            if not 0 <= (value := getattr(self, name)) < 1:
                raise UserError(f"{flag(name)} must be at least 0 and below 1, not {value}")
        for weight in self.weight or ():
            if not 0 < weight <= MAX_WEIGHT:
                raise UserError(f"--weight must be above 0 and at most {MAX_WEIGHT}, not {weight}")
        if not 0 < self.warmup_share <= 1:
            raise UserError(
                f"--warmup-share must be above 0 and at most 1, not {self.warmup_share}"
            )
        for name in ("bigram_from", "glance_until"):
            if not 0 <= (share := getattr(self, name)) <= 1:
                raise UserError(f"{flag(name)} must lie between 0 and 1, not {share}")
        if self.loss != "ctc" and self.label_smoothing:
            raise UserError(f"--label-smoothing is for --loss ctc, not {self.loss}")

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Settings":
        implied = {"weight_decay": 0.0} if fields.get("relative_rates") else {}
        weight = tuple(fields.get("weight") or ()) or None
        return cls(**dict[str, Any](implied | fields, weight=weight))

    @classmethod
    def fresh(
        cls, given: dict[str, Any], shape: dict[str, Any], init: GLATConfig | None = None
    ) -> "Settings":
        """`given` holds the settings that were asked for, and `shape` the fields of GLATConfig.

        `init` is that of the model which the run starts from.
        """
        _check_choices(given | shape)
        if init is None:
            arch, preset = given.get("arch", "glat-ctc"), given.get("preset", "tiny")
            _check_use(arch, given | shape)
            config = shaped(PRESETS[preset], shape | {"arch": arch, "shortlist": 0})
        else:
            config, arch, preset = init, init.arch, _recipe_for(init)
            _check_use(arch, given | shape)
        recipe, ctc = _RECIPES[preset], config.ctc
        schedule, relative = given.get("schedule", recipe.schedule), preset in _PRETRAINED
        defaults: dict[str, Any] = {
            "arch": arch,
            "preset": preset,
            "seed": 1,
            "steps": None if "minutes" in given else recipe.steps,
            "minutes": None,
            "batch_tokens": round(recipe.batch_tokens * (config.upsampling if ctc else 1)),
            "schedule": schedule,
            "lr": recipe.rates[schedule],
            "warmup": recipe.warmup,
            "glance_start": config.architecture.default_glance_ratios[0],
            "glance_end": config.architecture.default_glance_ratios[1],
            "share_dropout": config.architecture.glances,
            "dropout": 0.1,
            "label_smoothing": config.architecture.default_label_smoothing,
            "relative_rates": relative,
            "weight_decay": 0.0 if relative else WEIGHT_DECAY,
        }
        return cls(**defaults | (_STUDENT if preset == "student" else {}) | _whole(given, schedule))

    def resumed(self, given: dict[str, Any]) -> "Settings":
        """These settings, with the changes that a resumed run may make."""
        _check_choices(given)
        for name in ("arch", "preset", "seed", "thaw", "optimizer"):
            if given.get(name, old := getattr(self, name)) != old:
                raise UserError(f"cannot resume with --{name} {given[name]}: the run has {old}")
        _check_use(self.arch, given)
        changes = _whole(given, given.get("schedule", self.schedule))
        if given.keys() & {"steps", "minutes"}:
            changes = {"steps": None, "minutes": None} | changes
        new = replace(self, **changes)
        before, after = self.flags(), new.flags()
        for name in after:
            if after[name] not in (None, old := before[name]):
                had = "none" if old is None else old
                log.warning("%s is now %s; the run had %s", flag(name), after[name], had)
        return new

    def flags(self) -> dict[str, Any]:
        """Under the names that `train` takes."""
        flags = asdict(self) | {"glance_ratio": f"{self.glance_start}:{self.glance_end}"}
        for name in ("glance_start", "glance_end", "relative_rates", "compact"):
            del flags[name]
        return flags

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

    def glance_ratio(self, done: float) -> float | None:
        if done >= self.glance_until and self.glance_until < 1:
            return None
        return self.glance_start + done / self.glance_until * (self.glance_end - self.glance_start)

    def bigram(self, done: float) -> bool:
        return self.loss != "ctc" and done >= self.bigram_from


def _check_choices(given: dict[str, Any]) -> None:
    for name, known in _CHOICES.items():
        if name in given and given[name] not in known:
            raise UserError(f"{flag(name)} must be one of {', '.join(known)}, not {given[name]!r}")


def _check_use(arch: str, given: dict[str, Any]) -> None:
    for name in given:
        if not suits(arch, name):
            raise UserError(f"{flag(name)} is for --arch {' or '.join(_takers(name))}, not {arch}")


def suits(arch: str, name: str) -> bool:
    return arch in (_takers(name) or [arch])


def _takers(name: str) -> list[str]:
    """Empty for a setting that every architecture takes."""
    name = name.replace("glance_ratio", "glance_start")
    return [arch for arch in ARCHS if name in archs.named(arch).settings]


def _whole(given: dict[str, Any], schedule: str) -> dict[str, Any]:
    """A warm-up that is asked for is not cut short."""
    for name in ("warmup", "warmup_share"):
        if name in given and schedule == "linear":
            raise UserError(f"{flag(name)} is not for --schedule linear, which has no warm-up")
    return {"warmup_share": 1.0} | given if "warmup" in given else given


def shaped(preset: GLATConfig, fields: dict[str, Any]) -> GLATConfig:
    """By default the feed-forward blocks keep their proportion to the width."""
    inner = preset.feed_forward * fields.get("width", preset.width) // preset.width
    return replace(preset, **{"feed_forward": inner} | fields)


def _recipe_for(init: GLATConfig) -> str:
    if init.form.own_blank:
        return "student"
    return "continued" if init.form == LayerForm() else "pretrained"


def flag(name: str) -> str:
    return "--" + name.replace("glance_start", "glance_ratio").replace("_", "-")


def parse_glance_ratio(text: str) -> dict[str, float]:
    """A, or A:B to move linearly from A to B."""
    try:
        ratios = [float(part) for part in text.split(":")]
    except ValueError:
        ratios = []
    if len(ratios) not in (1, 2) or not all(0 <= ratio <= 1 for ratio in ratios):
        raise UserError(f"--glance-ratio must be A or A:B, each from 0 to 1, not {text!r}")
    return {"glance_start": ratios[0], "glance_end": ratios[-1]}

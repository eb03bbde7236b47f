"""A run's defaults, which follow from its preset or the model that it starts from."""

import logging
from dataclasses import replace
from typing import Any, NamedTuple

import torch

from glat_fast import archs
from glat_fast.archs.config import PRESETS, GLATConfig
from glat_fast.errors import UserError
from glat_fast.model.config import LayerForm
from glat_fast.store.stored_model import StoredModel
from glat_fast.training.run import FLAGS, LANGUAGES, OWN_SCHEDULE, PATHS, SHAPE, STUDENT, Run, flag

log = logging.getLogger(__name__)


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
    "continued": _Recipe(2000, 1024, 100, "trapezoid", dict.fromkeys(_PAPER_RATES, 3e-4)),
    "pretrained": _Recipe(2000, 1024, 100, "trapezoid", dict.fromkeys(_PAPER_RATES, 1e-3)),
    "student": _Recipe(10_000, 500, 30, "trapezoid", dict.fromkeys(_PAPER_RATES, 6e-3)),
}
_PRETRAINED = ("pretrained", "student")
NEW_STUDENT = {"bigram_from": 0.1}  # what differs if it has had no training yet
_CLEARS = {"steps": "minutes", "minutes": "steps", "src": "tgt", "valid_src": "valid_tgt"}
_OF_ITS_START = ("init", "prefix", "tokenizer", "vocab_size")


def fresh(flags: dict[str, Any], init: GLATConfig | None = None) -> Run:
    """`init` is the config of the model that the run starts from."""
    if init is None:
        arch, preset = flags.get("arch", Run.arch), flags.get("preset", Run.preset)
        _check_use(arch, flags)
        config = shaped(PRESETS[preset], shape_of(flags) | {"arch": arch, "shortlist": 0})
    else:
        config, arch, preset = init, init.arch, _recipe_for(init)
        _check_use(arch, flags)
    recipe, architecture = _RECIPES[preset], config.architecture
    schedule, relative = flags.get("schedule", recipe.schedule), preset in _PRETRAINED
    usual: dict[str, Any] = {
        "arch": arch,
        "preset": preset,
        "steps": None if "minutes" in flags else recipe.steps,
        "batch_tokens": round(recipe.batch_tokens * (config.upsampling if config.upsamples else 1)),
        "schedule": schedule,
        "lr": recipe.rates[schedule],
        "warmup": recipe.warmup,
        "glance_ratio": "{}:{}".format(*architecture.default_glance_ratios),
        "share_dropout": Run.share_dropout and architecture.glances,
        "label_smoothing": architecture.default_label_smoothing,
        "relative_rates": relative,
        "weight_decay": 0.0 if relative else Run.weight_decay,
    }
    return Run(**usual | (STUDENT if preset == "student" else {}) | _implied(flags, schedule))


def for_pruning(whole: StoredModel, has_targets: bool, device: torch.device) -> dict[str, Any]:
    """What differs from a run that goes on from `whole`."""
    usual: dict[str, Any] = {"measure": "chrf", "dropout": 0.0}
    usual |= {"imitate_until": 0.25} if has_targets else {"softmax_pieces": 0}
    if whole.config.converted:
        tokens = 1400 if device.type == "cpu" else 24_000
        usual |= {"optimizer": "soap", "lr": 0.01, "thaw": whole.config.encoder_layers}
        usual["batch_tokens"] = round(tokens * whole.config.upsampling)
    return usual


def resumed(run: Run, flags: dict[str, Any]) -> tuple[Run, bool]:
    """With the changes that a resumed run may make, and whether any of them alters its course."""
    for name in ("arch", "preset", "seed", "thaw", "optimizer", "keep"):
        if flags.get(name, old := getattr(run, name)) != old:
            raise UserError(f"cannot resume with --{name} {flags[name]}: the run has {old}")
    if flags.get("origin", run.origin) != run.origin:
        raise UserError(f"cannot resume with --model {flags['init']}: the run began with another")
    if run.glance_ratio == OWN_SCHEDULE and "glance_ratio" not in flags:
        raise UserError("cannot resume without glance_ratio: the run had a function for it")
    _check_use(run.arch, flags)
    changes, altered = _implied(flags, flags.get("schedule", run.schedule)), False
    for name, value in changes.items():
        old = getattr(run, name)
        optional = name in (*_OF_ITS_START, "device", "precision", "threads")
        quiet = (
            name in (*PATHS, *SHAPE, "vocab_size", "encoding", "tensorboard")
            or name in LANGUAGES
            or name not in FLAGS
        )
        if value != old and not quiet and not (optional and old is None):
            verb = "cannot become" if name in _OF_ITS_START else "is now"
            had = "none" if old is None else old
            log.warning("%s %s %s; the run had %s", flag(name), verb, value, had)
            altered |= name not in _OF_ITS_START
    for given, cleared in _CLEARS.items():
        if given in flags:
            changes.setdefault(cleared, None)
    return replace(run, **{k: v for k, v in changes.items() if k not in _OF_ITS_START}), altered


def shape_of(flags: dict[str, Any]) -> dict[str, Any]:
    return {name: flags[name] for name in SHAPE if name in flags}


def _check_use(arch: str, given: dict[str, Any]) -> None:
    for name in given:
        if not suits(arch, name):
            raise UserError(f"{flag(name)} is for --arch {' or '.join(_takers(name))}, not {arch}")


def suits(arch: str, name: str) -> bool:
    return name in archs.named(arch).settings or not _takers(name)


def _takers(name: str) -> list[str]:
    """Of those built in. Empty for a setting that every architecture takes."""
    return [arch for arch, kind in archs.BUILT_IN.items() if name in kind.settings]


def _implied(flags: dict[str, Any], schedule: str) -> dict[str, Any]:
    """A warm-up that is asked for is not cut short, and a schedule of one's own covers the run."""
    for name in ("warmup", "warmup_share"):
        if name in flags and schedule == "linear":
            raise UserError(f"{flag(name)} is not for --schedule linear, which has no warm-up")
    implied = {"warmup_share": 1.0} if "warmup" in flags else {}
    implied |= {"glance_until": 1.0} if flags.get("glance_ratio") == OWN_SCHEDULE else {}
    return implied | flags


def shaped(preset: GLATConfig, fields: dict[str, Any]) -> GLATConfig:
    """By default the feed-forward blocks keep their proportion to the width."""
    inner = preset.feed_forward * fields.get("width", preset.width) // preset.width
    return replace(preset, **{"feed_forward": inner} | fields)


def _recipe_for(init: GLATConfig) -> str:
    if init.converted:
        return "student"
    return "continued" if init.form == LayerForm() else "pretrained"

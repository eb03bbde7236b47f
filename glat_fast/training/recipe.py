"""train.toml: the flags that would repeat a run, for --config."""

from pathlib import Path
from typing import Any

import tomli_w

from glat_fast.atomic import write_atomically
from glat_fast.training.checkpoint import Checkpoint
from glat_fast.training.settings import FREE_SHAPE, SHAPE, suits

RECIPE = "train.toml"
_HEADER = "# glat-fast train --config train.toml --out DIR repeats this run.\n"


def write(run: Checkpoint, out: Path) -> None:
    """Only for a run whose start is known: `train` of this release began it."""
    if run.inputs.src and (run.inputs.init or run.inputs.tokenizer or run.inputs.vocab_size):
        keys = {name.replace("_", "-"): value for name, value in _flags(run).items()}
        write_atomically(out / RECIPE, (_HEADER + tomli_w.dumps(keys)).encode(errors="replace"))


def _flags(run: Checkpoint) -> dict[str, Any]:
    """Defaults are spelt out, so that a later release's cannot change the run."""
    settings, shape = run.settings.flags(), {name: getattr(run.config, name) for name in SHAPE}
    if run.inputs.init:  # whose model settles the rest
        del settings["preset"]
        own_list = "weight/vocabulary.common" not in run.tensors
        shape = {name: shape[name] for name in FREE_SHAPE if own_list or name != "shortlist"}
    if run.settings.schedule == "linear":
        del settings["warmup"], settings["warmup_share"]
    flags = run.inputs.given() | {"weight": settings.pop("weight")} | shape | settings
    return {k: v for k, v in flags.items() if v is not None and suits(run.config.arch, k)}

"""Merges the flags of `train` with its --config, and sorts them into a request."""

from dataclasses import fields
from pathlib import Path
from typing import Any

from typer import Context

from glat_fast.cli import config_file
from glat_fast.errors import UserError
from glat_fast.training.inputs import Inputs, located
from glat_fast.training.request import Request
from glat_fast.training.settings import NETWORK, SHAPE, Settings, flag, parse_glance_ratio, suits

# A flag wins over these keys of the file, as well as over its own.
_DISPLACES = {
    "steps": ("minutes",),
    "minutes": ("steps",),
    "vocab_size": ("tokenizer",),
    "tokenizer": ("vocab_size",),
    "init": ("arch", "preset", "vocab_size", "tokenizer", "max_positions", *NETWORK),
}


def request(context: Context) -> Request:
    flags = _merged(context)
    for name in ("out", "src"):
        if name not in flags and not (name == "src" and flags.get("resume")):
            raise UserError(f"{flag(name)} is missing")
    out, resume = Path(flags.pop("out")), flags.pop("resume", False)
    inputs = Inputs(**_taken(flags, [field.name for field in fields(Inputs)]))
    shape = _taken(flags, SHAPE)
    if "glance_ratio" in flags:
        flags |= parse_glance_ratio(flags.pop("glance_ratio"))
    if "weight" in flags:
        flags["weight"] = tuple(flags["weight"])
    if inputs.init is None and inputs.prefix is not None:
        raise UserError("--prefix is for the model of --init")
    if inputs.init is not None:
        for name in ("preset", "vocab_size", "tokenizer"):
            if name in flags | inputs.given():
                raise UserError(f"{flag(name)} cannot be given with --init, whose model settles it")
    inputs.check()
    if not resume:  # a bad flag is reported before any text is read
        if inputs.init is None:
            Settings.fresh(flags, shape)
        if "patience" in flags and inputs.valid_src is None:
            raise UserError("--patience needs --valid-src")
    if "weight" in flags and inputs.src and len(flags["weight"]) != len(inputs.src):
        counts = len(flags["weight"]), len(inputs.src)
        raise UserError("there are {} --weight for {} --src: give one for each".format(*counts))
    return Request(out=out, resume=resume, given=flags, shape=shape, inputs=inputs)


def _merged(context: Context) -> dict[str, Any]:
    flags: dict[str, Any] = {
        name: [*value] if isinstance(value, tuple) else value
        for name, value in context.params.items()
        if value not in (None, (), []) and (name != "resume" or value)
    }
    if (path := flags.pop("config", None)) is None:
        return flags
    filed = located(config_file.read(Path(path), context), Path(path).parent)
    lost = {name for winner in flags for name in _DISPLACES.get(winner, ())}
    if "src" in flags:
        lost |= {"tgt"} | ({"weight"} if len(flags["src"]) != len(filed.get("src", ())) else set())
    if "valid_src" in flags:
        lost.add("valid_tgt")
    if flags.get("schedule") == "linear":
        lost |= {"warmup", "warmup_share"}
    if "arch" in flags:
        lost |= {name for name in filed if not suits(flags["arch"], name)}
    return {name: value for name, value in filed.items() if name not in lost} | flags


def _taken(flags: dict[str, Any], names: list[str] | tuple[str, ...]) -> dict[str, Any]:
    return {name: flags.pop(name) for name in names if name in flags}

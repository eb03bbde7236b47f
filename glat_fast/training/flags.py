"""Checks a run's flags, from keywords or a TOML file, and writes the file that repeats it."""

import difflib
import os
import tomllib
from contextlib import suppress
from pathlib import Path
from typing import Any

import tomli_w

from glat_fast.errors import UserError
from glat_fast.store.owner import Owner
from glat_fast.text.languages import is_language
from glat_fast.training.checkpoint import Checkpoint
from glat_fast.training.defaults import suits
from glat_fast.training.run import FLAGS, LANGUAGES, NETWORK, OWN_SCHEDULE, PATHS, SHAPE, Flag, flag

RECIPE = "train.toml"
_COMMAND = "# glat-fast train --config train.toml --out DIR"
_NOUNS = {int: "integer", float: "number", bool: "boolean", str: "string"}
_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
# A flag wins over these keys of the file, as well as over its own.
_DISPLACES = {
    "steps": ("minutes",),
    "minutes": ("steps",),
    "vocab_size": ("tokenizer",),
    "tokenizer": ("vocab_size",),
    "init": ("arch", "preset", "vocab_size", "tokenizer", "max_positions", *NETWORK),
    "src": ("tgt",),
    "valid_src": ("valid_tgt",),
}


def checked(keywords: dict[str, Any], known: dict[str, Flag]) -> dict[str, Any]:
    """Each as its flag's type, with any --config's keys. None is a flag that was not given."""
    flags = {}
    for name, value in keywords.items():
        if name not in known:
            raise TypeError(_unknown(name, known))
        if value is not None and value not in ([], ()):
            flags[name] = _parsed(name, value, known[name], flag(name))
    if (path := flags.pop("config", None)) is not None:
        flags = _under(flags, located(_read(Path(path)), Path(path).parent))
    for one, other in (("steps", "minutes"), ("vocab_size", "tokenizer")):
        if one in flags and other in flags:
            raise UserError(f"give {flag(one)} or {flag(other)}, not both")
    for needing, needed in (("tgt", "src"), ("valid_tgt", "valid_src")):
        if needing in flags and needed not in flags:
            raise UserError(f"{flag(needing)} needs {flag(needed)}")
    if "out" not in flags:
        raise UserError("--out is missing")
    return flags


def located(flags: dict[str, Any], folder: Path) -> dict[str, Any]:
    """With each path taken from `folder`. An --init that is not there stays a name."""

    def find(path: str) -> str:
        return str(folder / os.path.expanduser(path))

    found = {
        name: [*map(find, value)] if isinstance(value, list) else find(value)
        for name, value in flags.items()
        if name in (*PATHS, "out") or (name == "init" and os.path.isdir(find(value)))
    }
    return flags | found


def write_recipe(state: Checkpoint, owner: Owner) -> None:
    """If flags can repeat the run. Defaults are spelt out, since a release may change one."""
    run, flags = state.run, state.run.flags()
    path, has_pieces = owner.path / RECIPE, run.init or run.tokenizer or run.vocab_size
    if run.glance_ratio == OWN_SCHEDULE or not (run.command == "train" and run.src and has_pieces):
        return
    if path.is_file() and not path.read_bytes().startswith(_COMMAND.encode()):  # the user's own
        return
    shape, omitted = (SHAPE[len(NETWORK) :], {"preset", *SHAPE}) if run.init else (SHAPE, set())
    omitted |= {"warmup", "warmup_share"} if run.schedule == "linear" else set()
    flags = {name: value for name, value in flags.items() if name not in omitted}
    flags |= {name: getattr(state.config, name) for name in shape}
    if run.init and "weight/vocabulary.common" in state.tensors:  # the model's own shortlist
        del flags["shortlist"]
    keys = {k.replace("_", "-"): flags[k] for k in FLAGS if k in flags and suits(run.arch, k)}
    promise = (
        "trains as long, and its steps follow the clock" if run.minutes else "repeats this run"
    )
    if steps := ", ".join(map(str, state.position.changed_at)):
        promise = f"cannot repeat this run.\n# Its settings changed after step {steps}, to these"
    text = f"{_COMMAND} {promise}.\n{tomli_w.dumps(keys)}"
    owner.write(RECIPE, text.encode(errors="replace"))


def _read(path: Path) -> dict[str, Any]:
    try:
        table = tomllib.loads(path.read_text("utf-8-sig"))
    except UnicodeError:
        raise UserError(f"cannot read {path}: a TOML file must be in UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise UserError(f"cannot read {path}: {error}") from None
    flags, known = {}, {name: each for name, each in FLAGS.items() if name != "config"}
    for key, value in table.items():
        if isinstance(value, dict):
            raise UserError(f"{path}: take [{key}] away; every key goes at the top level")
        if (name := key.replace("-", "_")) not in known:
            raise UserError(f"{path}: {_unknown(key, known)}")
        if name in flags:
            raise UserError(f"{path}: {key} is given twice")
        flags[name] = _parsed(name, value, known[name], f"{path}: {key}")
    return {name: value for name, value in flags.items() if value != []}


def _under(flags: dict[str, Any], filed: dict[str, Any]) -> dict[str, Any]:
    lost = {name for winner in flags for name in _DISPLACES.get(winner, ())}
    if "src" in flags and len(flags["src"]) != len(filed.get("src", ())):
        lost.add("weight")
    if flags.get("schedule") == "linear":
        lost |= {"warmup", "warmup_share"}
    if "arch" in flags:
        lost |= {name for name in filed if not suits(flags["arch"], name)}
    return {name: value for name, value in filed.items() if name not in lost} | flags


def _unknown(key: str, known: dict[str, Flag]) -> str:
    (nearest,) = difflib.get_close_matches(key.replace("-", "_").lower(), known, n=1, cutoff=0)
    nearest = nearest.replace("_", "-") if "-" in key else nearest
    return f"there is no setting {key!r}; the nearest is {nearest!r}"


def _parsed(name: str, value: Any, rule: Flag, label: str) -> Any:
    """By way of text, so that 1.5 or true is no integer."""
    if rule.repeated:
        values = value if isinstance(value, list | tuple) else [value]
        return [_parsed(name, each, rule._replace(repeated=False), label) for each in values]
    if name == "glance_ratio":
        return OWN_SCHEDULE if callable(value) else _ratios(str(value), label)
    if isinstance(value, list | tuple | dict):
        raise UserError(f"{label}: {value} is not a single value")
    text = os.fspath(value) if isinstance(value, os.PathLike) else str(value)
    try:
        value = _BOOLEANS[text.lower()] if rule.kind is bool else rule.kind(text)
    except (KeyError, ValueError):
        raise UserError(f"{label}: {text!r} is not a valid {_NOUNS[rule.kind]}") from None
    if rule.kind in (int, float) and not rule.least <= value <= rule.most:
        raise UserError(
            f"{label}: it must lie between {rule.least:g} and {rule.most:g}, not {text}"
        )
    if name in LANGUAGES and not is_language(text):
        raise UserError(f"{label}: it must be a code such as en or de, not {text!r}")
    if rule.choices and text not in rule.choices:
        raise UserError(f"{label}: it must be one of {', '.join(rule.choices)}, not {text!r}")
    return value


def _ratios(text: str, label: str) -> str:
    """From A, or from A:B to move linearly, to the second form."""
    with suppress(ValueError):
        ratios = [float(part) for part in text.split(":")]
        if len(ratios) <= 2 and all(0 <= ratio <= 1 for ratio in ratios):
            return f"{ratios[0]}:{ratios[-1]}"
    raise UserError(f"{label}: it must be A or A:B, each from 0 to 1, not {text!r}")

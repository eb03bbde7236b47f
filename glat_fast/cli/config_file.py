"""--config: a TOML file whose keys are a command's flags, and are checked as those are."""

import difflib
import tomllib
from pathlib import Path
from typing import Any

from typer import BadParameter, Context

from glat_fast.errors import UserError


def read(path: Path, context: Context) -> dict[str, Any]:
    try:
        table = tomllib.loads(path.read_text("utf-8-sig"))
    except UnicodeError:
        raise UserError(f"cannot read {path}: a TOML file must be in UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise UserError(f"cannot read {path}: {error}") from None
    known: dict[str, Any] = {
        p.name: p for p in context.command.params if p.name and p.name != "config"
    }
    flags = {}
    for key, value in table.items():
        if (name := key.replace("-", "_")) not in known:
            if isinstance(value, dict):
                raise UserError(f"{path}: take [{key}] away; every key goes at the top level")
            (nearest,) = difflib.get_close_matches(name.lower(), known, n=1, cutoff=0)
            nearest = nearest if "_" in key else nearest.replace("_", "-")
            raise UserError(f"{path}: there is no setting {key!r}; the nearest is {nearest!r}")
        if name in flags:
            raise UserError(f"{path}: {key} is given twice")
        try:
            flags[name] = _parsed(value, known[name], context)
        except BadParameter as error:
            raise UserError(f"{path}: {key}: {error.message}") from None
    return {name: value for name, value in flags.items() if value != []}


def _parsed(value: Any, option: Any, context: Context) -> Any:
    """As text, so that 1.5 or true is no integer."""
    values = value if option.multiple and isinstance(value, list) else [value]
    if any(isinstance(each, list | dict) for each in values):
        raise BadParameter(f"{value} is not a single value")
    if option.multiple:
        return list(option.process_value(context, [*map(str, values)]) or ())
    return option.process_value(context, str(value))

"""Hugging Face checkpoints as `at` models of ours. No code of theirs is run."""

import os
from importlib import import_module

from glat_fast.errors import UserError
from glat_fast.model.parts import Parts
from glat_fast.model.pretrained.files import Files, Unsupported

FAMILIES = ("t5", "marian")  # each is a `model_type`, and the module that reads it


def read(name: str | os.PathLike[str]) -> Parts:
    """Raises Unsupported for a model of another kind, before it fetches any weights."""
    files = Files(name)
    fields = files.json("config.json")
    if (kind := fields.get("model_type")) not in FAMILIES:
        raise Unsupported(
            f"{name} is a model of type {kind!r}, and only {' and '.join(FAMILIES)} can be opened"
        )
    try:
        return import_module(f"{__name__}.{kind}").parts(files, fields).check(name)
    except UserError:
        raise
    except KeyError as error:
        raise UserError(f"{name} is not a whole {kind} translator: it lacks {error}") from None
    except (TypeError, ValueError, IndexError, RuntimeError) as error:
        cause = str(error).partition("\n")[0]
        raise UserError(f"the files of {name} do not fit together: {cause}") from None

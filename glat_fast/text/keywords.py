"""The text options as keywords, which several functions and commands take as `**text`."""

import inspect
import re
from collections.abc import Callable, Iterable, Mapping
from functools import wraps
from typing import Any, TypedDict, TypeVar, cast, get_args

from glat_fast.text.options import TextOptions

_Function = TypeVar("_Function", bound=Callable[..., Any])


class TextKeywords(TypedDict, total=False):
    """Their defaults are those of `TextOptions`."""

    split: bool
    protect: bool
    retry: bool
    keep: str | Iterable[str | re.Pattern[str]] | None
    language: str | None
    target_language: str | None


class FileKeywords(TextKeywords, total=False):
    """Also those that say where in a file the text is."""

    format: str | None
    column: str | int | Iterable[str | int] | None
    field: str | Iterable[str] | None
    suffix: str | None
    delimiter: str | None


def spelt_out(function: _Function, types: Mapping[str, Any] | None = None) -> _Function:
    """Shows `**text: Unpack[...]` as one parameter for each keyword, to `help()` and to Typer.

    `types` stand in for the keywords' own.
    """
    signature = inspect.signature(function)
    *own, text = signature.parameters.values()
    (keywords,) = get_args(text.annotation)
    for name, kind in keywords.__annotations__.items():
        default = True if getattr(TextOptions, name) is True else None
        kind = types[name] if types else kind
        own.append(inspect.Parameter(name, text.KEYWORD_ONLY, default=default, annotation=kind))
    signature = signature.replace(parameters=own)

    @wraps(function)
    def checked(*args: Any, **given: Any) -> Any:
        if unknown := given.keys() - signature.parameters.keys():
            raise TypeError(
                f"{function.__name__}() got an unexpected keyword argument {min(unknown)!r}"
            )
        return function(*args, **given)

    vars(checked)["__signature__"] = signature
    return cast(_Function, checked)

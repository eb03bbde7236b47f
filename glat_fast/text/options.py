"""What is done to a line around the model."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, fields

import babel

from glat_fast.errors import UserError


def language_code(name: str) -> str:
    """The code by which sentencex knows it: "de" for de-AT, deu and ger."""
    code = re.split("[-_]", name)[0].lower()
    if len(code) == 3:
        code = babel.core.get_global("language_aliases").get(code, code).partition("_")[0]
    return code


def _is_language(name: str) -> bool:
    return language_code(name) in babel.Locale("en").languages


@dataclass(frozen=True)
class TextOptions:
    split: bool = True
    protect: bool = True
    keep: tuple[str | re.Pattern[str], ...] = ()
    language: str | None = None  # of the source; by default the model's, or else English
    column: int | None = None  # from 1
    field: str | None = None

    @classmethod
    def of(
        cls,
        split: bool,
        protect: bool,
        keep: Iterable[str | re.Pattern[str]] | None,
        language: str | None,
        column: int | None = None,
        field: str | None = None,
    ) -> "TextOptions":
        patterns = (keep,) if isinstance(keep, str | re.Pattern) else tuple(keep or ())
        return cls(split, protect, patterns, language, column, field)

    def __post_init__(self) -> None:
        if self.column is not None and self.field is not None:
            raise UserError("give --column or --field, not both")
        if self.column is not None and self.column < 1:
            raise UserError(f"--column counts from 1, and cannot be {self.column}")
        if self.keep and not self.protect:
            raise UserError("--keep is a part of protection, and cannot go with --no-protect")
        if self.language is not None and not _is_language(self.language):
            raise UserError(f"the language must be a code such as en or de, not {self.language!r}")
        for pattern in self.keep:
            try:
                re.compile(pattern)
            except re.error as error:
                raise UserError(
                    f"--keep {pattern!r} is not a regular expression: {error}"
                ) from None

    def identity(self) -> str:
        """What a resumed job may not change. Defaults add nothing."""
        values = ((field, getattr(self, field.name)) for field in fields(self))
        return ", ".join(f"{f.name} {value!r}" for f, value in values if value != f.default)


AS_IT_IS = TextOptions(split=False, protect=False)

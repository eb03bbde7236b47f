"""What is done to a line around the model."""

import re
from dataclasses import dataclass, fields

from glat_fast.errors import UserError

_LANGUAGE = re.compile(r"([a-z]{2,3})([-_]\w+)*", re.IGNORECASE | re.ASCII)


@dataclass(frozen=True, kw_only=True)
class Handling:
    split: bool = True
    protect: bool = True
    keep: tuple[str | re.Pattern[str], ...] = ()
    language: str | None = None  # of the source; by default the model's, or else English
    column: int | None = None  # from 1
    field: str | None = None

    def __post_init__(self) -> None:
        if self.column is not None and self.field is not None:
            raise UserError("give --column or --field, not both")
        if self.keep and not self.protect:
            raise UserError("--keep is a part of protection, and cannot go with --no-protect")
        if self.language is not None and not _LANGUAGE.fullmatch(self.language):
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


AS_IT_IS = Handling(split=False, protect=False)

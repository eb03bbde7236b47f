"""The flags of `train` that are not settings. A checkpoint keeps them, so --resume needs none."""

import os
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from glat_fast.errors import UserError
from glat_fast.parallel import Files, Pair, matched

Valid = tuple[list[str], list[str]]

PATHS = ("src", "tgt", "valid_src", "valid_tgt", "tokenizer")


@dataclass(frozen=True, kw_only=True)
class Inputs:
    """None is a flag that was not given."""

    src: list[str] | None = None
    tgt: list[str] | None = None
    valid_src: str | None = None
    valid_tgt: str | None = None
    encoding: str | None = None
    init: str | None = None
    prefix: str | None = None
    tokenizer: str | None = None
    vocab_size: int | None = None
    device: str | None = None
    precision: str | None = None
    threads: int | None = None
    tensorboard: bool | None = None

    def given(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value is not None}

    def check(self) -> None:
        """Before any file is read: the last may be hours away."""
        for target, source in (("tgt", "src"), ("valid_tgt", "valid_src")):
            if getattr(self, target) and not getattr(self, source):
                raise UserError(f"--{target} needs --{source}".replace("_", "-"))
        if self.vocab_size is not None and self.tokenizer is not None:
            raise UserError("give --vocab-size or --tokenizer, not both")
        self.files()
        for name in PATHS:
            for path in _listed(getattr(self, name)):
                if not os.path.exists(path):
                    raise UserError(f"--{name.replace('_', '-')} {path}: No such file or directory")

    def files(self) -> list[Files]:
        return matched(*([*map(Path, _listed(paths))] for paths in (self.src, self.tgt)))

    def texts(self) -> list[Iterator[Pair]]:
        return [files.pairs(self.encoding or "utf-8") for files in self.files()]

    def valid(self) -> Valid | None:
        if self.valid_src is None:
            return None
        target = None if self.valid_tgt is None else Path(self.valid_tgt)
        return Files(Path(self.valid_src), target, "--valid-tgt").read(self.encoding or "utf-8")

    def can_read_again(self, *names: str) -> bool:
        """Not a pipe, nor a file that has gone."""
        paths = [path for name in names for path in _listed(getattr(self, name))]
        return bool(paths) and all(map(os.path.isfile, paths))

    def absolute(self) -> "Inputs":
        return replace(self, **located(self.given(), Path.cwd()))

    def updated(self, new: "Inputs") -> "Inputs":
        """For a resumed run. What it started from cannot change."""
        changes = new.given()
        for name in ("init", "prefix", "tokenizer", "vocab_size"):
            changes.pop(name, None)
        for target, source in (("tgt", "src"), ("valid_tgt", "valid_src")):
            if source in changes:
                changes.setdefault(target, None)
        return replace(self, **changes)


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


def _listed(paths: str | list[str] | None) -> list[str]:
    return [paths] if isinstance(paths, str) else paths or []

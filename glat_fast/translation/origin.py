"""What another process needs to build the same translator."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

import safetensors.torch
import torch

from glat_fast.errors import UserError
from glat_fast.model import loading, pairing, storage
from glat_fast.model.parts import Parts


@dataclass(frozen=True, kw_only=True)
class Origin:
    """The arguments of `Translator.load`. Defaults stay open, for the other machine to settle."""

    name: str | None
    device: str | torch.device | None = None
    precision: str | None = None
    shortlist: bool = True
    prefix: str | None = None
    drafter: "Origin | None" = None
    with_teacher: bool = True  # if not, a folder's is left unread
    stamp: tuple[tuple[int, int], ...] | None = None  # of a folder's files, when it was loaded
    carried: tuple[tuple[Parts, bytes], ...] = ()  # a model and any teacher, with weights apart

    def pinned(self) -> "Origin":
        """A folder is known by its whole path from now on."""
        if self.name is None or not Path(self.name).is_dir():
            return self
        return replace(self, name=os.path.abspath(self.name), stamp=_stamp(Path(self.name)))

    def parts(self) -> Parts:
        if self.carried:
            parts, *teachers = (
                replace(bare, weights=storage.expand(safetensors.torch.load(data)))
                for bare, data in self.carried
            )
            parts = replace(parts, teacher=next(iter(teachers), None))
        else:
            parts = self._read()
        if self.drafter is None:
            return parts
        return pairing.paired(self.drafter.parts(), parts.teacher or parts)

    def portable(self) -> "Origin":
        """The bundled model and one on the hub go by name. A folder's model travels whole."""
        origin = replace(self, drafter=self.drafter and self.drafter.portable())
        if self.stamp is None:
            return origin
        if _stamp(Path(str(self.name))) != self.stamp:
            raise UserError(
                f"{self.name} has changed since it was loaded: load it again to pickle it"
            )
        return origin.carrying(self._read())

    def carrying(self, parts: Parts) -> "Origin":
        carried = tuple(
            (replace(one, weights={}, teacher=None), storage.dumps(one.weights, one.compact))
            for one in filter(None, (parts, parts.teacher))
        )
        return replace(self, name=None, stamp=None, carried=carried)

    def _read(self) -> Parts:
        return loading.read(self.name, self.prefix, with_teacher=self.with_teacher)


def _stamp(folder: Path) -> tuple[tuple[int, int], ...]:
    kinds = ".json", ".safetensors", ".bin", ".model", ".spm"
    files = sorted(path for path in folder.glob("*") if path.suffix in kinds)
    return tuple((path.stat().st_size, path.stat().st_mtime_ns) for path in files)

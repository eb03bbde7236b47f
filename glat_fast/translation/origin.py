"""What another process needs to build the same translator."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

import safetensors.torch
import torch

from glat_fast.errors import UserError
from glat_fast.model import loading, storage
from glat_fast.model.network import GLAT
from glat_fast.model.parts import Parts


@dataclass(frozen=True, kw_only=True)
class Origin:
    """The arguments of `Translator.load`. Defaults stay open, for the other machine to settle."""

    name: str | None
    device: str | torch.device | None
    precision: str | None
    shortlist: bool = True
    prefix: str | None = None
    stamp: tuple[tuple[int, int], ...] | None = None  # of a folder's files, when it was loaded
    carried: tuple[Parts, bytes] | None = None  # a model, and apart from it its weights

    def pinned(self) -> "Origin":
        """A folder is known by its whole path from now on."""
        if self.name is None or not Path(self.name).is_dir():
            return self
        return replace(self, name=os.path.abspath(self.name), stamp=_stamp(Path(self.name)))

    def network(self) -> GLAT:
        if self.carried is None:
            model = loading.load(self.name, self.prefix)
        else:
            weights = storage.expand(safetensors.torch.load(self.carried[1]))
            model = replace(self.carried[0], weights=weights).network()
        if not self.shortlist:
            model.vocabulary.common = None
        return model

    def portable(self) -> "Origin":
        """The bundled model and one on the hub go by name. A folder's model travels whole."""
        if self.stamp is None:
            return self
        if _stamp(Path(str(self.name))) != self.stamp:
            raise UserError(
                f"{self.name} has changed since it was loaded: load it again to pickle it"
            )
        return self.carrying(loading.read(self.name, self.prefix))

    def carrying(self, parts: Parts) -> "Origin":
        weights = storage.compact(parts.weights) if parts.compact else parts.weights
        data = safetensors.torch.save({name: x.contiguous().clone() for name, x in weights.items()})
        return replace(self, name=None, stamp=None, carried=(replace(parts, weights={}), data))


def _stamp(folder: Path) -> tuple[tuple[int, int], ...]:
    kinds = ".json", ".safetensors", ".bin", ".model", ".spm"
    files = sorted(path for path in folder.glob("*") if path.suffix in kinds)
    return tuple((path.stat().st_size, path.stat().st_mtime_ns) for path in files)

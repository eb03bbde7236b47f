"""Opens a model by name: our folder, a pretrained model's folder, or a name on the hub."""

import os
from pathlib import Path

from glat_fast.model import folder, pretrained
from glat_fast.model.config import GLATConfig
from glat_fast.model.network import GLAT
from glat_fast.model.parts import Parts

Name = str | os.PathLike[str] | None  # None is the bundled model


def own_folder(name: Name) -> Path | None:
    """None for a pretrained model, and for a name that is not a folder."""
    path = folder.BUNDLED if name is None else Path(name)
    return path if folder.is_ours(path) else None


def read(name: Name, prefix: str | None = None, needs_tokenizer: bool = True) -> Parts:
    if (path := own_folder(name)) is not None:
        return folder.read(path, needs_tokenizer).with_prefix(prefix)
    assert name is not None
    return pretrained.read(name).with_prefix(prefix)


def load(name: Name, prefix: str | None = None, needs_tokenizer: bool = True) -> GLAT:
    """On the CPU, in fp32."""
    return read(name, prefix, needs_tokenizer).network()


def digest(name: Name) -> str:
    """Identifies our model by its files, and a pretrained one by its name."""
    return str(name) if (path := own_folder(name)) is None else folder.digest(path)


def search_limits(name: Name) -> tuple[GLATConfig, int]:
    """Of a model in our own folder: its config and its default beam, without its weights."""
    path = own_folder(name)
    assert path is not None
    described = folder.read_config(path)
    return described.config, described.ranking.get("beam", 1)

"""Opens a model by name: our folder, a pretrained model's folder, or a name on the hub."""

import os
from pathlib import Path

from glat_fast.model import folder, pretrained
from glat_fast.model.network import GLAT
from glat_fast.model.parts import Parts

Name = str | os.PathLike[str] | None  # None is the bundled model
DEFAULT = "default"  # and so is this, unless a folder has that name


def own_folder(name: Name) -> Path | None:
    """None for a pretrained model, and for a name that is not a folder."""
    bundled = name is None or (name == DEFAULT and not Path(DEFAULT).is_dir())
    path = folder.BUNDLED if bundled else Path(name or "")
    return path if folder.is_ours(path) else None


def read(
    name: Name, prefix: str | None = None, needs_tokenizer: bool = True, with_teacher: bool = True
) -> Parts:
    if (path := own_folder(name)) is not None:
        return folder.read(path, needs_tokenizer, with_teacher).with_prefix(prefix)
    assert name is not None
    return pretrained.read(name).with_prefix(prefix)


def load(name: Name, prefix: str | None = None, needs_tokenizer: bool = True) -> GLAT:
    """On the CPU, in fp32, and without any teacher."""
    return read(name, prefix, needs_tokenizer, with_teacher=False).network()


def digest(name: Name, with_teacher: bool = True) -> str:
    """Identifies our model by its files, and a pretrained one by its name."""
    return str(name) if (path := own_folder(name)) is None else folder.digest(path, with_teacher)

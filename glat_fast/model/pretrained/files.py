"""A Hugging Face model's files: in a folder, or else fetched from the hub as they are asked for."""

import json
import os
import re
from pathlib import Path
from typing import Any

from glat_fast.errors import UserError
from glat_fast.model import storage

_HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*", re.ASCII)
_WEIGHTS = ("model.safetensors", "pytorch_model.bin")


class Unsupported(UserError):
    """A model that our network cannot run, though `transformers` may."""


class Files:
    def __init__(self, name: str | os.PathLike[str]) -> None:
        self.name, path = os.fspath(name), Path(name)
        self._folder = path if path.is_dir() else None
        on_hub = isinstance(name, str) and _HUB_NAME.fullmatch(name) and not path.exists()
        if self._folder is None and not on_hub:
            raise UserError(f"there is no model folder at {self.name}")

    def find(self, file: str) -> Path | None:
        if self._folder is None:
            return self._fetch(file)
        return path if (path := self._folder / file).is_file() else None

    def path(self, file: str) -> Path:
        if (path := self.find(file)) is None:
            raise UserError(f"{self.name} has no {file}")
        return path

    def json(self, file: str, optional: bool = False) -> dict[str, Any]:
        if (path := self.find(file) if optional else self.path(file)) is None:
            return {}
        try:
            return dict(json.loads(path.read_bytes()))
        except (ValueError, TypeError) as error:
            raise UserError(f"cannot read {path}: {error}") from None

    def weights(self) -> storage.Weights:
        """In fp32. A large model's are in several files, which an index names."""
        for file in _WEIGHTS:
            if (path := self.find(file)) is not None:
                return storage.expand(storage.read(path))
            if index := self.json(f"{file}.index.json", optional=True):
                shards = [self.path(Path(name).name) for name in {*index["weight_map"].values()}]
                return storage.expand({k: v for p in shards for k, v in storage.read(p).items()})
        raise UserError(f"{self.name} has no weights: neither {' nor '.join(_WEIGHTS)}")

    def _fetch(self, file: str) -> Path | None:
        """What is in the hub's cache is used as it is, so that a second start needs no network."""
        import huggingface_hub as hub
        from huggingface_hub import errors

        try:
            if (cached := hub.try_to_load_from_cache(self.name, file)) is not None:
                return Path(cached) if isinstance(cached, str) else None
            if file == "config.json":  # fails at once, where a download would try for half a minute
                hub.get_hf_file_metadata(hub.hf_hub_url(self.name, file))
            return Path(hub.hf_hub_download(self.name, file))
        except errors.GatedRepoError:
            cause = "it is gated on the hub: accept its terms there, and log in"
        except (errors.RepositoryNotFoundError, errors.HFValidationError):
            cause = "the hub has no public model of that name"
        except Exception as error:  # its HTTP library, and so the class, differs between releases
            absent = isinstance(error, errors.EntryNotFoundError) and not isinstance(
                error, errors.LocalEntryNotFoundError
            )
            if absent and file != "config.json":
                return None
            detail = str(error.__cause__ or error).strip().partition("\n")[0]
            cause = f"the hub did not give its {file}: {detail}"
        raise UserError(f"there is no model folder at {self.name}, and {cause}")

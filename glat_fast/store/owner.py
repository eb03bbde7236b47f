"""The one writer of a model folder. It replaces or deletes only files that the product wrote.

A save is a transaction. The new files are written under hidden names, then config.json is
replaced, and then they are renamed. A reader takes whichever file the config vouches for, so
after a kill at any point the folder holds the old model or the new one.
"""

import logging
import os
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from glat_fast.archs.search import Fusion
from glat_fast.atomic import lock, write_atomically
from glat_fast.errors import UserError
from glat_fast.store import folder, tensors
from glat_fast.store.folder import CONFIG, EXTRA_FILES, TOKENIZER, WEIGHTS, WORDS, Described
from glat_fast.store.stored_model import StoredModel
from glat_fast.text.tokenizer import Tokenizer

log = logging.getLogger(__name__)

CHECKPOINT = "checkpoint.safetensors"
WORK = "resume"  # the folder beside it, for the tokenised text and the best checkpoints
_MODEL_FILES = WEIGHTS, TOKENIZER, *EXTRA_FILES


class Owner:
    """Whatever writes to `path` does so inside `locked`."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @contextmanager
    def locked(self) -> Iterator["Owner"]:
        """One job at a time. A refused job leaves no new folder."""
        if self.path.exists() and not self.path.is_dir():
            raise UserError(f"{self.path} is a file, not a folder")
        made = [path for path in (self.path, *self.path.parents) if not path.exists()]
        self.path.mkdir(parents=True, exist_ok=True)
        path, refusal = self.path / ".lock", f"another job is training in {self.path}"
        with path.open("ab") as file:
            lock(file, refusal)
            if not os.fstat(file.fileno()).st_nlink:  # its holder removed it since it was opened
                raise UserError(refusal)
            try:
                self._settle()
                yield self
            finally:
                with suppress(OSError):
                    if not path.stat().st_size:  # ours is empty
                        path.unlink()
                    for each in made:
                        each.rmdir()

    def check_free(self, names: Iterable[str]) -> None:
        """For a new run, which will write a model and the files that match `names`."""
        for pattern in (CHECKPOINT, CONFIG, *_MODEL_FILES, *names):
            for path in sorted(self.path.glob(pattern)):
                advice = "add --resume, or choose" if pattern == CHECKPOINT else "choose"
                name = path.relative_to(self.path)
                raise UserError(f"{self.path} already holds {name}: {advice} another --out")

    def check_replaceable(self, *names: str) -> None:
        old = self._described()
        for name in names:
            if os.path.lexists(self.path / name) and not self._wrote(name, old):
                raise UserError(
                    f"{self.path / name} would be replaced, and it is not as glat-fast wrote it: "
                    "move it away, or choose another folder"
                )

    def write(self, name: str, data: bytes) -> None:
        """One of a run's own files, for which `check_free` made room."""
        (self.path / name).parent.mkdir(exist_ok=True)
        if not self._holds(name, data):
            write_atomically(self.path / name, data)

    def save(self, model: StoredModel) -> None:
        self._commit(*folder.files_of(model))

    def save_fusion(self, fusion: Fusion) -> None:
        """The weights' files stay as they are."""
        old, files = folder.read_config(self.path), folder.fusion_files(fusion)
        names = ({*old.extra} - {WORDS}) | {*files}
        extra = [name for name in EXTRA_FILES if name in names]
        self._commit(files, old._replace(extra=extra, ranking=fusion.settings()))

    def mend(self, model: StoredModel) -> None:
        """`save`, over files that are damaged, or that the user has changed."""
        files, described = folder.files_of(model)
        if (old := self._described()) is None:
            self._set_aside(self.path / CONFIG)
        for name, data in files.items():
            if not (self._holds(name, data) or self._wrote(name, old)):
                self._set_aside(self.path / name)
        self._commit(files, described, drops=False)

    def export(self, model: StoredModel, tokenizer: Path | None) -> None:
        """`save`, for a model and a folder that may have nothing to do with each other."""
        if tokenizer is not None:
            model = replace(model, tokenizer=Tokenizer.load(tokenizer))
        folder.check_size(model.tokenizer, model.config, tokenizer or "the tokenizer")
        if not folder.is_ours(self.path):
            raise UserError(f"{self.path} holds a Hugging Face model: choose another folder")
        if (old := self._described()) is not None:
            model = self._in_place_of(old, model)
        files, described = folder.files_of(model)
        known = [*files, *(old.files() if old else ())]
        self.check_replaceable(*(name for name in _MODEL_FILES if name not in known))
        self._commit(files, described)

    def _set_aside(self, path: Path) -> None:
        """Renames any such file. Only weights that no longer open are deleted."""
        try:
            if path.suffix == ".safetensors":
                tensors.read(path)
        except UserError:
            path.unlink(missing_ok=True)
        if path.is_file():
            kept = path.rename(f"{path}.{folder.checksum(path):08x}")
            log.warning("%s is kept as %s", path, kept.name)

    def _in_place_of(self, old: Described, model: StoredModel) -> StoredModel:
        """With the folder's tokenizer and language model, if it has none of its own."""
        path, config = self.path / TOKENIZER, model.config
        theirs = Tokenizer.load(path) if path.is_file() else None
        ours = model.tokenizer or theirs
        free = {name: getattr(old.config, name) for name in ("dropout", "least_coverage")}
        keeps_lm = model.fusion is None and folder.LANGUAGE_MODEL in old.extra
        if old.teacher is not None:
            cause = "a teacher, which this would delete"
        elif config.vocab_size != old.config.vocab_size or (
            theirs and ours and theirs.vocabulary != ours.vocabulary
        ):
            cause = "a model with another vocabulary"
        elif replace(config, **free) != old.config and (self.path / CHECKPOINT).exists():
            cause = "the training run of another network"
        elif keeps_lm and "lm" not in config.architecture.search_options:
            cause = "a language model, which this would delete"
        else:
            if model.tokenizer is None and theirs is not None:
                model = replace(model, tokenizer=folder.read_tokenizer(self.path, old))
            return replace(model, fusion=folder.read_fusion(self.path, old)) if keeps_lm else model
        raise UserError(f"{self.path} holds {cause}: choose another folder")

    def _commit(self, files: dict[str, bytes], new: Described, drops: bool = True) -> None:
        """If it `drops`, the old model's files that `new` does not list are deleted."""
        old = self._described()
        changed = [name for name, data in files.items() if not self._holds(name, data)]
        self.check_replaceable(*changed, *[CONFIG] * (old is None))
        sums = {name: self._entry(name, old) for name in new.files() if name not in files}
        for name, data in files.items():
            if name in changed:
                sums[name] = [zlib.crc32(data)]
            elif old is None or name not in old.files() or self._wrote(name, old):
                sums[name] = [folder.checksum(self.path / name)]
            # Else the user has changed it. With no checksum, it is never replaced.
        dropped = {*old.extra} - {*new.extra} if old and drops else set()
        try:
            for name in changed:
                write_atomically(folder.staged(self.path, name), files[name], self.path / name)
            for name in (name for name in dropped if self._wrote(name, old)):
                (self.path / name).replace(folder.staged(self.path, name))
            ordered = {name: sums[name] for name in new.files() if sums.get(name)}
            self.write(CONFIG, new._replace(checksums=ordered).json())
        except OSError:
            with suppress(OSError):
                self._settle()
            raise
        self._settle()

    def _settle(self) -> None:
        """Ends a transaction: a staged file takes its name if the config vouches for it."""
        described = self._described()
        for name in _MODEL_FILES:
            staged = folder.staged(self.path, name)
            if described is not None and folder.located(self.path, described, name) == staged:
                staged.replace(self.path / name)
            for each in self.path.glob(f"{staged.name}*"):
                each.unlink()

    def _described(self) -> Described | None:
        with suppress(UserError):
            return folder.read_config(self.path)
        return None

    def _entry(self, name: str, old: Described | None) -> list[int]:
        """The checksums of a file that stays. Formats up to 3 have none."""
        if old is not None and old.checksums is not None:
            return old.checksums.get(name, [])
        return [folder.checksum(self.path / name)] if (self.path / name).is_file() else []

    def _wrote(self, name: str, old: Described | None) -> bool:
        path = self.path / name
        listed = old is not None and name in old.files() and path.is_file()
        return listed and folder.checksum(path) in self._entry(name, old)

    def _holds(self, name: str, data: bytes) -> bool:
        if not (path := self.path / name).is_file():
            return False
        if name == WORDS:  # however its editor saved it
            return folder.read_words(path) == data.decode()
        return path.stat().st_size == len(data) and path.read_bytes() == data


def save(path: Path, model: StoredModel) -> None:
    """For a program that has nothing else to write there."""
    with Owner(path).locked() as owner:
        owner.save(model)

"""The model folder: config.json, safetensors and SentencePiece files. Loading runs no code."""

import hashlib
import json
import zlib
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.torch

from glat_fast.archs.config import GLATConfig
from glat_fast.archs.search import Fusion
from glat_fast.atomic import write_atomically
from glat_fast.errors import UserError
from glat_fast.store import ngrams, pairing, tensors
from glat_fast.store.stored_model import StoredModel
from glat_fast.text.tokenizer import Tokenizer

# 1 lacks `copy`. 2 lacks `form`, the special ids, `ranking` and `extra_files`, and has only fp32
# weights. The defaults are what those models do. 3 lacks `target_language`, `teacher`,
# `checksums` and the known words.
FORMAT_VERSION = 4
CONFIG, WEIGHTS, TOKENIZER = FILES = "config.json", "model.safetensors", "tokenizer.model"
FROZEN, TARGET_TOKENIZER, LANGUAGE_MODEL = "frozen.safetensors", "target.model", "lm.safetensors"
WORDS = "words.txt"
TEACHER_FILES = "teacher.safetensors", "teacher-tokenizer.model", "teacher-target.model"
TEACHER_WEIGHTS, TEACHER_TOKENIZER, TEACHER_TARGET_TOKENIZER = TEACHER_FILES
EXTRA_FILES = FROZEN, TARGET_TOKENIZER, LANGUAGE_MODEL, WORDS, *TEACHER_FILES
BUNDLED = Path(__file__).parents[1] / "bundled"


class Described(NamedTuple):
    """What config.json holds."""

    config: GLATConfig
    extra: list[str]  # which of EXTRA_FILES the model has
    ranking: dict[str, Any]  # the settings of its language model, if it has one
    teacher: GLATConfig | None = None
    # Each file's CRC-32. While a file is being replaced, the old one's is there too.
    checksums: dict[str, list[int]] | None = None

    def json(self) -> bytes:
        fields = {"format_version": FORMAT_VERSION, "arch": self.config.arch, **asdict(self.config)}
        fields |= {"ranking": self.ranking, "extra_files": self.extra}
        fields |= {} if self.teacher is None else {"teacher": asdict(self.teacher)}
        fields |= {} if self.checksums is None else {"checksums": self.checksums}
        return (json.dumps(fields, indent=2) + "\n").encode()


def save(folder: Path, model: StoredModel) -> None:
    """The config comes last: it marks a whole folder. A file that would not change is left."""
    groups: dict[str, tensors.Weights] = {WEIGHTS: {}}
    for name, weight in model.weights.items():
        groups.setdefault(FROZEN if name in model.frozen else WEIGHTS, {})[name] = weight
    files = {name: tensors.dumps(weights, model.compact) for name, weights in groups.items()}
    files |= _tokenizer_files(model.tokenizer, TOKENIZER, TARGET_TOKENIZER)
    if model.fusion is not None:
        files |= _fusion_files(model.fusion)
    if (teacher := model.teacher) is not None:
        files[TEACHER_WEIGHTS] = tensors.dumps(pairing.beyond(model, teacher), teacher.compact)
        files |= _tokenizer_files(teacher.tokenizer, TEACHER_TOKENIZER, TEACHER_TARGET_TOKENIZER)
    extra = [name for name in EXTRA_FILES if name in files]
    settings = model.fusion.settings() if model.fusion else {}
    described = Described(model.config, extra, settings, teacher.config if teacher else None)
    _write(folder, files, described)


def save_fusion(folder: Path, new: Fusion) -> None:
    """The weights' files stay as they are."""
    described = read_config(folder)
    files = _fusion_files(new)
    extra = [name for name in EXTRA_FILES if name in {*described.extra} - {WORDS} | {*files}]
    _write(folder, files, described._replace(extra=extra, ranking=new.settings()))


def _fusion_files(fusion: Fusion) -> dict[str, bytes]:
    files = {LANGUAGE_MODEL: safetensors.torch.save(ngrams.stored(fusion.lm))}
    return files | ({WORDS: fusion.words.encode()} if fusion.words else {})


def _tokenizer_files(tokenizer: Tokenizer | None, *names: str) -> dict[str, bytes]:
    protos = () if tokenizer is None else (tokenizer.proto, tokenizer.target_proto)
    return {name: proto for name, proto in zip(names, protos, strict=False) if proto is not None}


def _write(folder: Path, files: dict[str, bytes], described: Described) -> None:
    """A kill at any point leaves files that the config vouches for."""
    names = [
        x for x in (WEIGHTS, TOKENIZER, *described.extra) if x in files or (folder / x).is_file()
    ]
    new = {x: [zlib.crc32(files[x]) if x in files else _checksum(folder / x)] for x in names}
    changed = [
        x for x in files if not ((folder / x).is_file() and (folder / x).read_bytes() == files[x])
    ]
    with suppress(UserError):
        if changed and (sums := (old := read_config(folder)).checksums):
            either = sums | {x: sums.get(x, []) + new[x] for x in changed}
            write_atomically(folder / CONFIG, old._replace(checksums=either).json())
    for name in changed:
        write_atomically(folder / name, files[name])
    config = described._replace(checksums=new).json()
    if not ((folder / CONFIG).is_file() and (folder / CONFIG).read_bytes() == config):
        write_atomically(folder / CONFIG, config)
    for name in set(EXTRA_FILES) - set(described.extra):
        (folder / name).unlink(missing_ok=True)


def _checksum(path: Path) -> int:
    total = 0
    with path.open("rb", buffering=0) as file:
        while chunk := file.read(1 << 18):
            total = zlib.crc32(chunk, total)
    return total


def _verify(folder: Path, checksums: dict[str, list[int]] | None, names: list[str]) -> None:
    """After all that can name a fault more exactly."""
    for name in names:
        path, known = folder / name, (checksums or {}).get(name)
        if known and path.is_file() and _checksum(path) not in known:
            raise UserError(f"{path} is damaged: it does not have its checksum in {CONFIG}")


def export(folder: Path, model: StoredModel, tokenizer_path: Path | None) -> None:
    """`save`, to a folder that may hold anything."""
    tokenizer = model.tokenizer if tokenizer_path is None else Tokenizer.load(tokenizer_path)
    _check_size(tokenizer, model.config, tokenizer_path or "the tokenizer")
    folder.mkdir(parents=True, exist_ok=True)
    if not is_ours(folder):
        raise UserError(f"{folder} holds a Hugging Face model: choose another folder")
    if (folder / TEACHER_WEIGHTS).exists():
        raise UserError(f"{folder} holds a teacher, which this would delete: choose another folder")
    save(folder, replace(model, tokenizer=tokenizer))


def is_ours(folder: Path) -> bool:
    """Whether it is meant as our folder, whole or not. Hugging Face's name a `model_type`."""
    config = folder / CONFIG
    return folder.is_dir() and not (config.is_file() and b'"model_type"' in config.read_bytes())


def read_config(folder: Path) -> Described:
    _need(folder, CONFIG)
    try:
        fields = json.loads((folder / CONFIG).read_bytes())
        check_version(fields, FORMAT_VERSION)
        extra = fields.pop("extra_files", [])
        if unknown := set(extra) - set(EXTRA_FILES):
            raise ValueError(f"a model has no file called {unknown.pop()}")
        settings, teacher = dict(fields.pop("ranking", {})), fields.pop("teacher", None)
        teacher = None if teacher is None else GLATConfig.from_json(dict(teacher))
        sums = {name: [*map(int, x)] for name, x in dict(fields.pop("checksums", {})).items()}
        return Described(GLATConfig.from_json(fields), extra, settings, teacher, sums or None)
    except (ValueError, TypeError) as error:
        raise UserError(f"cannot read {folder / CONFIG}: {error}") from None


def read(folder: Path, needs_tokenizer: bool = True, with_teacher: bool = True) -> StoredModel:
    config, extra, settings, teacher, checksums = read_config(folder)
    own = [name for name in extra if name not in TEACHER_FILES]
    _need(folder, WEIGHTS, *[TOKENIZER] * needs_tokenizer, *own)
    tokenizer = _read_tokenizer(folder, extra, config, TOKENIZER, TARGET_TOKENIZER)
    stored = tensors.read(folder / WEIGHTS)
    frozen = tensors.expand(tensors.read(folder / FROZEN)) if FROZEN in extra else {}
    ranked = _read_fusion(folder, settings, WORDS in extra) if LANGUAGE_MODEL in extra else None
    weights, compact = tensors.expand(stored) | frozen, tensors.is_compact(stored)
    model = StoredModel(config, weights, tokenizer, compact, ranked, frozenset(frozen))
    model.check(folder / WEIGHTS)
    _verify(folder, checksums, [WEIGHTS, TOKENIZER, *own])
    if teacher is None or not with_teacher:
        return model
    _need(folder, TOKENIZER, TEACHER_WEIGHTS, TEACHER_TOKENIZER, *extra)
    tokenizer = _read_tokenizer(folder, extra, teacher, TEACHER_TOKENIZER, TEACHER_TARGET_TOKENIZER)
    stored = tensors.read(folder / TEACHER_WEIGHTS)
    rest = StoredModel(teacher, tensors.expand(stored), tokenizer, tensors.is_compact(stored))
    whole = pairing.completed(model, rest).check(folder / TEACHER_WEIGHTS)
    _verify(folder, checksums, [*TEACHER_FILES])
    return pairing.paired(model, whole)


def _read_tokenizer(
    folder: Path, extra: list[str], config: GLATConfig, name: str, target: str
) -> Tokenizer | None:
    if not (folder / name).is_file():
        return None
    tokenizer = Tokenizer.load(folder / name, folder / target if target in extra else None)
    _check_size(tokenizer, config, folder / name)
    return tokenizer


def _read_fusion(folder: Path, settings: dict[str, Any], has_words: bool) -> Fusion:
    stored = tensors.read(folder / LANGUAGE_MODEL)
    try:
        lm = ngrams.restored(stored)
    except (KeyError, ValueError, TypeError, IndexError) as error:
        raise UserError(f"{folder / LANGUAGE_MODEL} is no language model: {error}") from None
    try:
        words = (folder / WORDS).read_text("utf-8-sig", "replace") if has_words else ""
        return Fusion(lm, words=words, **settings)
    except (ValueError, TypeError) as error:
        raise UserError(f"cannot read the ranking in {folder / CONFIG}: {error}") from None


def digest(folder: Path) -> str:
    """Identifies a model, wherever its folder is."""
    names = WEIGHTS, TOKENIZER, *read_config(folder).extra
    first = hashlib.sha256((folder / CONFIG).read_bytes()).digest()
    return tensors.digest((folder / name for name in names), first)


def check_version(fields: Any, newest: int) -> int:
    """Take the format version out of `fields`, and refuse one that this release cannot read."""
    version = fields.pop("format_version", None) if isinstance(fields, dict) else None
    if not isinstance(version, int) or version < 1:
        raise UserError("it has no format_version, so glat-fast did not write it")
    if version > newest:
        raise UserError(f"its format is {version}, and this release reads up to {newest}: upgrade")
    return version


def _need(folder: Path, *names: str) -> None:
    for name in names:
        if not (folder / name).is_file():
            raise UserError(f"{folder} is not a model folder: it has no {name}")


def _check_size(tokenizer: Tokenizer | None, config: GLATConfig, name: object) -> None:
    if tokenizer is not None and len(tokenizer) != config.vocab_size:
        raise UserError(
            f"{name} has {len(tokenizer)} pieces, "
            f"but the model was trained with {config.vocab_size}"
        )

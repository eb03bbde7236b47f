"""The model folder: config.json, safetensors and SentencePiece files. Loading runs no code."""

import hashlib
import json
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
# weights. The defaults are what those models do. 3 lacks `teacher`, and is still written for a
# model that has none.
FORMAT_VERSION, FORMAT_WITHOUT_TEACHER = 4, 3
CONFIG, WEIGHTS, TOKENIZER = FILES = "config.json", "model.safetensors", "tokenizer.model"
FROZEN, TARGET_TOKENIZER, LANGUAGE_MODEL = "frozen.safetensors", "target.model", "lm.safetensors"
TEACHER_FILES = "teacher.safetensors", "teacher-tokenizer.model", "teacher-target.model"
TEACHER_WEIGHTS, TEACHER_TOKENIZER, TEACHER_TARGET_TOKENIZER = TEACHER_FILES
EXTRA_FILES = FROZEN, TARGET_TOKENIZER, LANGUAGE_MODEL, *TEACHER_FILES
BUNDLED = Path(__file__).parents[1] / "bundled"


class Described(NamedTuple):
    """What config.json holds."""

    config: GLATConfig
    extra: list[str]  # which of EXTRA_FILES the model has
    ranking: dict[str, Any]  # the settings of its language model, if it has one
    teacher: GLATConfig | None = None

    def json(self) -> bytes:
        version = FORMAT_WITHOUT_TEACHER if self.teacher is None else FORMAT_VERSION
        fields = {"format_version": version, "arch": self.config.arch, **asdict(self.config)}
        fields |= {"ranking": self.ranking, "extra_files": self.extra}
        fields |= {} if self.teacher is None else {"teacher": asdict(self.teacher)}
        return (json.dumps(fields, indent=2) + "\n").encode()


def save(folder: Path, model: StoredModel) -> None:
    """The config comes last: it marks a whole folder. A file that would not change is left."""
    groups: dict[str, tensors.Weights] = {WEIGHTS: {}}
    for name, weight in model.weights.items():
        groups.setdefault(FROZEN if name in model.frozen else WEIGHTS, {})[name] = weight
    files = {name: tensors.dumps(weights, model.compact) for name, weights in groups.items()}
    files |= _tokenizer_files(model.tokenizer, TOKENIZER, TARGET_TOKENIZER)
    if model.fusion is not None:
        files[LANGUAGE_MODEL] = safetensors.torch.save(ngrams.stored(model.fusion.lm))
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
    extra = [name for name in EXTRA_FILES if name in (*described.extra, LANGUAGE_MODEL)]
    files = {LANGUAGE_MODEL: safetensors.torch.save(ngrams.stored(new.lm))}
    _write(folder, files, described._replace(extra=extra, ranking=new.settings()))


def _tokenizer_files(tokenizer: Tokenizer | None, *names: str) -> dict[str, bytes]:
    protos = () if tokenizer is None else (tokenizer.proto, tokenizer.target_proto)
    return {name: proto for name, proto in zip(names, protos, strict=False) if proto is not None}


def _write(folder: Path, files: dict[str, bytes], described: Described) -> None:
    for name, data in (files | {CONFIG: described.json()}).items():
        if not ((folder / name).is_file() and (folder / name).read_bytes() == data):
            write_atomically(folder / name, data)
    for name in set(EXTRA_FILES) - set(described.extra):
        (folder / name).unlink(missing_ok=True)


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
        return Described(GLATConfig.from_json(fields), extra, settings, teacher)
    except (ValueError, TypeError) as error:
        raise UserError(f"cannot read {folder / CONFIG}: {error}") from None


def read(folder: Path, needs_tokenizer: bool = True, with_teacher: bool = True) -> StoredModel:
    config, extra, settings, teacher = read_config(folder)
    own = [name for name in extra if name not in TEACHER_FILES]
    _need(folder, WEIGHTS, *[TOKENIZER] * needs_tokenizer, *own)
    tokenizer = _read_tokenizer(folder, extra, config, TOKENIZER, TARGET_TOKENIZER)
    stored = tensors.read(folder / WEIGHTS)
    frozen = tensors.expand(tensors.read(folder / FROZEN)) if FROZEN in extra else {}
    ranked = _read_fusion(folder, settings) if LANGUAGE_MODEL in extra else None
    weights, compact = tensors.expand(stored) | frozen, tensors.is_compact(stored)
    model = StoredModel(config, weights, tokenizer, compact, ranked, frozenset(frozen))
    model.check(folder / WEIGHTS)
    if teacher is None or not with_teacher:
        return model
    _need(folder, TOKENIZER, TEACHER_WEIGHTS, TEACHER_TOKENIZER, *extra)
    tokenizer = _read_tokenizer(folder, extra, teacher, TEACHER_TOKENIZER, TEACHER_TARGET_TOKENIZER)
    stored = tensors.read(folder / TEACHER_WEIGHTS)
    rest = StoredModel(teacher, tensors.expand(stored), tokenizer, tensors.is_compact(stored))
    return pairing.paired(model, pairing.completed(model, rest).check(folder / TEACHER_WEIGHTS))


def _read_tokenizer(
    folder: Path, extra: list[str], config: GLATConfig, name: str, target: str
) -> Tokenizer | None:
    if not (folder / name).is_file():
        return None
    tokenizer = Tokenizer.load(folder / name, folder / target if target in extra else None)
    _check_size(tokenizer, config, folder / name)
    return tokenizer


def _read_fusion(folder: Path, settings: dict[str, Any]) -> Fusion:
    stored = tensors.read(folder / LANGUAGE_MODEL)
    try:
        lm = ngrams.restored(stored)
    except (KeyError, ValueError, TypeError, IndexError) as error:
        raise UserError(f"{folder / LANGUAGE_MODEL} is no language model: {error}") from None
    try:
        return Fusion(lm, **settings)
    except (ValueError, TypeError) as error:
        raise UserError(f"cannot read the ranking in {folder / CONFIG}: {error}") from None


def digest(folder: Path, with_teacher: bool = True) -> str:
    """Identifies a model, wherever its folder is. Without its teacher, as if it never had one."""
    described, config = read_config(folder), (folder / CONFIG).read_bytes()
    if described.teacher is not None and not with_teacher:
        extra = [name for name in described.extra if name not in TEACHER_FILES]
        config = (described := described._replace(extra=extra, teacher=None)).json()
    files = (folder / name for name in (WEIGHTS, TOKENIZER, *described.extra))
    return tensors.digest(files, hashlib.sha256(config).digest())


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

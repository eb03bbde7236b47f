"""The model folder: config.json, safetensors and SentencePiece files. Loading runs no code."""

import hashlib
import json
from collections.abc import Collection
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.torch

from glat_fast.atomic import write_atomically
from glat_fast.errors import UserError
from glat_fast.model import ranking, storage
from glat_fast.model.config import GLATConfig
from glat_fast.model.network import GLAT
from glat_fast.model.parts import Parts
from glat_fast.model.ranking import Ranking
from glat_fast.tokenizer import Tokenizer

# 1 lacks `copy`. 2 lacks `form`, the special ids, `ranking` and `extra_files`, and has only fp32
# weights. The defaults are what those models do.
FORMAT_VERSION = 3
CONFIG, WEIGHTS, TOKENIZER = FILES = "config.json", "model.safetensors", "tokenizer.model"
EXTRA_FILES = "frozen.safetensors", "target.model", "lm.safetensors"
FROZEN, TARGET_TOKENIZER, LANGUAGE_MODEL = EXTRA_FILES
BUNDLED = Path(__file__).parents[1] / "bundled"


class Described(NamedTuple):
    """What config.json holds."""

    config: GLATConfig
    extra: list[str]  # which of EXTRA_FILES the model has
    ranking: dict[str, Any]  # the settings of its language model, if it has one


def save(folder: Path, parts: Parts, frozen: Collection[str] = ()) -> None:
    """The `frozen` weights get a file of their own. The config comes last: it marks a whole folder.

    A file that would not change is not written again.
    """
    groups: dict[str, storage.Weights] = {WEIGHTS: {}}
    for name, weight in parts.weights.items():
        groups.setdefault(FROZEN if name in frozen else WEIGHTS, {})[name] = weight.contiguous()
    files = {
        name: safetensors.torch.save(storage.compact(weights) if parts.compact else weights)
        for name, weights in groups.items()
    }
    if parts.tokenizer is not None:
        files[TOKENIZER] = parts.tokenizer.proto
        if parts.tokenizer.target_proto is not None:
            files[TARGET_TOKENIZER] = parts.tokenizer.target_proto
    if parts.ranking is not None:
        files[LANGUAGE_MODEL] = safetensors.torch.save(ranking.stored(parts.ranking.lm))
    extra = [name for name in EXTRA_FILES if name in files]
    _write(folder, files, Described(parts.config, extra, _settings(parts.ranking)))


def save_ranking(folder: Path, new: Ranking) -> None:
    """The weights' files stay as they are."""
    config, extra, _ = read_config(folder)
    extra = [name for name in EXTRA_FILES if name in (*extra, LANGUAGE_MODEL)]
    files = {LANGUAGE_MODEL: safetensors.torch.save(ranking.stored(new.lm))}
    _write(folder, files, Described(config, extra, _settings(new)))


def _settings(ranked: Ranking | None) -> dict[str, Any]:
    return {} if ranked is None else {k: v for k, v in vars(ranked).items() if k != "lm"}


def _write(folder: Path, files: dict[str, bytes], described: Described) -> None:
    fields = {"format_version": FORMAT_VERSION, **asdict(described.config)}
    fields |= {"ranking": described.ranking, "extra_files": described.extra}
    files = files | {CONFIG: (json.dumps(fields, indent=2) + "\n").encode()}
    for name, data in files.items():
        if not ((folder / name).is_file() and (folder / name).read_bytes() == data):
            write_atomically(folder / name, data)
    for name in set(EXTRA_FILES) - set(described.extra):
        (folder / name).unlink(missing_ok=True)


def save_model(model: GLAT, folder: Path, tokenizer_path: Path | None) -> None:
    tokenizer = model.tokenizer if tokenizer_path is None else Tokenizer.load(tokenizer_path)
    _check_size(tokenizer, model.config, tokenizer_path or "the tokenizer")
    folder.mkdir(parents=True, exist_ok=True)
    if not is_ours(folder):
        raise UserError(f"{folder} holds a Hugging Face model: choose another folder")
    save(folder, replace(Parts.of(model), tokenizer=tokenizer))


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
        settings = dict(fields.pop("ranking", {}))
        return Described(GLATConfig.from_json(fields), extra, settings)
    except (ValueError, TypeError) as error:
        raise UserError(f"cannot read {folder / CONFIG}: {error}") from None


def read(folder: Path, needs_tokenizer: bool = True) -> Parts:
    config, extra, settings = read_config(folder)
    _need(folder, WEIGHTS, *[TOKENIZER] * needs_tokenizer, *extra)
    tokenizer = None
    if (folder / TOKENIZER).is_file():
        target = folder / TARGET_TOKENIZER if TARGET_TOKENIZER in extra else None
        tokenizer = Tokenizer.load(folder / TOKENIZER, target)
    _check_size(tokenizer, config, folder / TOKENIZER)
    stored = storage.read(folder / WEIGHTS)
    if FROZEN in extra:
        stored |= storage.read(folder / FROZEN)
    ranked = _read_ranking(folder, settings) if LANGUAGE_MODEL in extra else None
    parts = Parts(config, storage.expand(stored), tokenizer, storage.is_compact(stored), ranked)
    return parts.check(folder / WEIGHTS)


def _read_ranking(folder: Path, settings: dict[str, Any]) -> Ranking:
    tensors = storage.read(folder / LANGUAGE_MODEL)
    try:
        lm = ranking.restored(tensors)
    except (KeyError, ValueError, TypeError, IndexError) as error:
        raise UserError(f"{folder / LANGUAGE_MODEL} is no language model: {error}") from None
    try:
        return Ranking(lm, **settings)
    except (ValueError, TypeError) as error:
        raise UserError(f"cannot read the ranking in {folder / CONFIG}: {error}") from None


def digest(folder: Path) -> str:
    """Identifies a model, wherever its folder is."""
    total = hashlib.sha256()
    for name in (*FILES, *read_config(folder).extra):
        with (folder / name).open("rb") as file:
            total.update(hashlib.file_digest(file, "sha256").digest())
    return total.hexdigest()


def check_version(fields: Any, newest: int) -> None:
    """Remove the format version from `fields`, and refuse one that this release cannot read."""
    version = fields.pop("format_version", None) if isinstance(fields, dict) else None
    if not isinstance(version, int) or version < 1:
        raise UserError("it has no format_version, so glat-fast did not write it")
    if version > newest:
        raise UserError(f"its format is {version}, and this release reads up to {newest}: upgrade")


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

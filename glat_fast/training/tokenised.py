"""Tokenises the training text once, into files that every rank and every resumed run maps."""

import hashlib
import json
import logging
import shutil
from array import array
from collections import Counter
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

from glat_fast.atomic import atomically, write_atomically
from glat_fast.errors import UserError
from glat_fast.model.config import GLATConfig
from glat_fast.tokenizer import Tokenizer
from glat_fast.training.text import Text

log = logging.getLogger(__name__)

IDS = "ids.int32"  # each pair's source, then its target
ENDS = "ends.int64"  # 0, and then where each of those ends
_SUMMARY = "corpus.json"
_EMPTY, _TOO_LONG, _INFEASIBLE = _FAULTS = "empty", "too long", "infeasible for CTC"


def prepare(
    folder: Path, text: Text, tokenizer: Tokenizer, config: GLATConfig, expected: str
) -> str:
    """Make `folder` hold the usable pairs, and return their fingerprint.

    If that is not `expected`, which is empty for a new run, nothing is written.
    """
    limits = config.ctc, config.positions(99), config.max_source, config.max_target
    key = hashlib.sha256(f"{text.digest}{limits}".encode() + tokenizer.proto).hexdigest()
    summary = _summary(folder)
    if summary.get("key") != key or expected not in ("", summary["fingerprint"]):
        with TemporaryFile() as ids, TemporaryFile() as ends:
            report = _tokenise(text, tokenizer, config, ids, ends)
            digest = hashlib.sha256()
            for file in (ids, ends):
                file.seek(0)
                hashlib.file_digest(file, lambda: digest)
            if expected not in ("", digest.hexdigest()):
                raise UserError(
                    "cannot resume: --src and --tgt are not the text that the run began with"
                )
            folder.mkdir(parents=True, exist_ok=True)
            (folder / _SUMMARY).unlink(missing_ok=True)
            for name, file in ((IDS, ids), (ENDS, ends)):
                file.seek(0)
                with atomically(folder / name) as copy:
                    shutil.copyfileobj(file, copy)
        summary = {"key": key, "fingerprint": digest.hexdigest(), "report": report}
        write_atomically(folder / _SUMMARY, json.dumps(summary | _sizes(folder)).encode())
    log.info("%s", summary["report"])
    return summary["fingerprint"]


def _summary(folder: Path) -> dict[str, Any]:
    """Empty unless the files are whole."""
    with suppress(FileNotFoundError, ValueError):
        summary = json.loads((folder / _SUMMARY).read_bytes())
        if _sizes(folder).items() <= summary.items():
            return summary
    return {}


def _sizes(folder: Path) -> dict[str, int]:
    return {name: (folder / name).stat().st_size for name in (IDS, ENDS)}


def _tokenise(
    text: Text, tokenizer: Tokenizer, config: GLATConfig, ids_file: IO[bytes], ends_file: IO[bytes]
) -> str:
    """Writes the pairs that the model can learn from, and describes the others."""
    faults: Counter[str | None] = Counter()
    written = 0
    ends_file.write(array("q", [0]))
    for sources, targets in text.chunks():
        ids, ends = array("i"), array("q")
        for pair in zip(tokenizer.encode(sources), tokenizer.encode_targets(targets), strict=True):
            faults[fault := _fault(*pair, config)] += 1
            for side in () if fault else pair:
                ids.extend(side)
                ends.append(written + len(ids))
        ids_file.write(ids)
        ends_file.write(ends)
        written += len(ids)
    reasons = ", ".join(f"{faults[f]} {f}" for f in _FAULTS if config.ctc or f != _INFEASIBLE)
    if not faults[None]:
        raise UserError(f"no training pair is usable: {reasons}")
    return f"training on {faults[None]} of {faults.total()} pairs; skipped {reasons}"


def _fault(source: list[int], target: list[int], config: GLATConfig) -> str | None:
    if not source or not target:
        return _EMPTY
    if len(source) > config.max_source or len(target) > config.max_target:
        return _TOO_LONG
    return None if config.architecture.can_write(config, source, target) else _INFEASIBLE

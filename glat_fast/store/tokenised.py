"""Tokenises the training text once, into files that every rank and every resumed run maps."""

import hashlib
import itertools
import json
import logging
import shutil
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile, gettempdir
from typing import IO, NamedTuple

import torch

from glat_fast.archs.config import GLATConfig
from glat_fast.atomic import atomically, naming
from glat_fast.errors import UserError
from glat_fast.store.owner import WORK, Owner
from glat_fast.text.reading import LineDigest
from glat_fast.text.spelling import Spelling
from glat_fast.text.tokenizer import Tokenizer

log = logging.getLogger(__name__)

IDS = "ids.int32"  # each pair's source, then its target
ENDS = "ends.int64"  # 0, and then where each of those ends
_SUMMARY = "corpus.json"
FILES = IDS, ENDS, _SUMMARY
_EMPTY, _TOO_LONG, _INFEASIBLE = _FAULTS = "empty", "too long", "infeasible"
_LINES_AT_ONCE, _SAMPLED_LINES = 20_000, 200

Rows = Iterable[tuple[str, ...]]  # each is a source and its target, or each a source alone
Ids = tuple[list[list[int]], list[list[int]]]  # of some sources, and of their targets


class Text:
    def __init__(self, parts: Iterable[Rows], files: list[IO[str]]) -> None:
        self._files, digests, blank = files, (LineDigest(), LineDigest()), True
        self.sizes: list[int] = []  # the pairs in each part
        self.samples: tuple[list[str], list[str]] = [], []  # of each side, from all over the text
        for pairs in map(iter, parts):
            while chunk := list(itertools.islice(pairs, _LINES_AT_ONCE)):
                self.paired = len(chunk[0]) == 2
                sides = [*zip(*chunk, strict=True), [""] * len(chunk)][:2]
                for lines, file, digest, few in zip(
                    sides, files, digests, self.samples, strict=True
                ):
                    few += lines[:: 1 + len(lines) // _SAMPLED_LINES]
                    file.write("\n".join(lines) + "\n")
                    digest.update(lines)
                    blank = blank and not any(map(str.strip, lines))
            self.sizes.append(digests[0].lines - sum(self.sizes))
        if blank:
            raise UserError("the training files hold only empty lines")
        self.digest = "".join(digest.text() for digest in digests)

    def lines(self) -> Iterator[str]:
        """The sources, and then the targets."""
        return itertools.chain(*map(_lines, self._files))

    def encoded(self, tokenizer: Tokenizer, spelling: Spelling | None = None) -> Iterator[Ids]:
        (sources, targets), threads = map(_lines, self._files), torch.get_num_threads()
        while chunk := list(itertools.islice(sources, _LINES_AT_ONCE)):
            translations = list(itertools.islice(targets, len(chunk)))
            ids = tokenizer.encode(chunk, threads), tokenizer.encode_targets(translations, threads)
            if spelling is not None:
                spelling.add_sources(chunk, ids[0])
                spelling.add_targets(translations, ids[1])
            yield ids


@contextmanager
def set_aside(*parts: Rows) -> Iterator[Text]:
    with (
        naming(gettempdir()),
        TemporaryFile("w+", encoding="utf-8", newline="\n") as sources,
        TemporaryFile("w+", encoding="utf-8", newline="\n") as targets,
    ):
        yield Text(parts, [sources, targets])


def _lines(file: IO[str]) -> Iterator[str]:
    file.seek(0)
    return (line[:-1] for line in file)


class Made(NamedTuple):
    """The usable pairs, still in temporary files: a refused run writes nothing."""

    files: tuple[IO[bytes], IO[bytes]]
    fingerprint: str
    key: str  # of what they were made from
    parts: list[int]  # the pairs of each --src
    report: str

    def store(self, owner: Owner) -> tuple[str, list[int]]:
        folder = owner.path / WORK
        folder.mkdir(parents=True, exist_ok=True)
        (folder / _SUMMARY).unlink(missing_ok=True)
        for name, file in zip((IDS, ENDS), self.files, strict=True):
            file.seek(0)
            with atomically(folder / name) as copy:
                shutil.copyfileobj(file, copy)
        summary = {"key": self.key, "report": self.report}
        owner.write(f"{WORK}/{_SUMMARY}", json.dumps(summary).encode())
        log.info("%s", self.report)
        return self.fingerprint, self.parts


@contextmanager
def made(
    text: Text,
    tokenizer: Tokenizer,
    config: GLATConfig,
    spelling: Spelling | None = None,
    any_length: bool = False,
) -> Iterator[Made]:
    with TemporaryFile() as ids, TemporaryFile() as ends:
        parts, report = _tokenise(
            text, text.encoded(tokenizer, spelling), config, ids, ends, any_length
        )
        if spelling is not None:
            spelling.report()
        key = _key(text, tokenizer, config)
        yield Made((ids, ends), _fingerprint((ids, ends)), key, parts, report)


def damaged(folder: Path, fingerprint: str) -> str | None:
    """What is wrong with the stored ids, if anything."""
    for name in (IDS, ENDS):
        if not (folder / name).is_file():
            return f"{folder / name} is missing"
    with (folder / IDS).open("rb") as ids, (folder / ENDS).open("rb") as ends:
        whole = _fingerprint((ids, ends)) == fingerprint
    return None if whole else f"{folder / IDS} or {ENDS} is damaged"


def holds(folder: Path, text: Text, tokenizer: Tokenizer, config: GLATConfig) -> bool:
    """Whether the stored ids were made from this text."""
    try:
        summary = json.loads((folder / _SUMMARY).read_bytes())
        key, report = summary["key"], summary["report"]
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return False
    if same := key == _key(text, tokenizer, config):
        log.info("%s", report)
    return same


def fault(source: list[int], target: list[int] | None, config: GLATConfig) -> str | None:
    """Why the model cannot learn from a pair."""
    if not source or target == []:
        return _EMPTY
    if len(source) > config.max_source or len(target or ()) > config.max_target:
        return _TOO_LONG
    feasible = target is None or config.architecture.can_write(config, source, target)
    return None if feasible else _INFEASIBLE


def _key(text: Text, tokenizer: Tokenizer, config: GLATConfig) -> str:
    limits = config.upsamples, config.positions(99), config.max_source, config.max_target
    cuts = text.sizes[:-1] or ""
    return hashlib.sha256(f"{text.digest}{limits}{cuts}".encode() + tokenizer.proto).hexdigest()


def _fingerprint(files: Iterable[IO[bytes]]) -> str:
    digest = hashlib.sha256()
    for file in files:
        file.seek(0)
        hashlib.file_digest(file, lambda: digest)  # type: ignore[call-overload]
    return digest.hexdigest()


def _tokenise(
    text: Text,
    chunks: Iterable[Ids],
    config: GLATConfig,
    ids_file: IO[bytes],
    ends_file: IO[bytes],
    any_length: bool,
) -> tuple[list[int], str]:
    """Writes the pairs that the model can learn from, counts them, and describes the others."""
    faults: Counter[str | None] = Counter()
    written, parts = 0, [0] * len(text.sizes)
    owners = itertools.chain.from_iterable(map(itertools.repeat, itertools.count(), text.sizes))
    ends_file.write(array("q", [0]))
    for rows in chunks:
        ids, ends = array("i"), array("q")
        for pair in zip(*rows, strict=True):
            cause = fault(pair[0], pair[1] if text.paired else None, config)
            faults[cause := None if any_length and cause == _INFEASIBLE else cause] += 1
            parts[next(owners)] += not cause
            for side in () if cause else pair:
                ids.extend(side)
                ends.append(written + len(ids))
        ids_file.write(ids)
        ends_file.write(ends)
        written += len(ids)
    reasons = ", ".join(f"{faults[f]} {f}" for f in _FAULTS) + " for CTC" * config.upsamples
    if 2 * faults[_TOO_LONG] > faults.total():
        reasons += ". Give one sentence on each line, or raise --max-positions"
    if not faults[None]:
        raise UserError(f"no training pair is usable: {reasons}")
    if 0 in parts:
        raise UserError(f"no pair of --src number {parts.index(0) + 1} is usable: {reasons}")
    each = f" ({' + '.join(map(str, parts))})" if len(parts) > 1 else ""
    return parts, f"training on {faults[None]} of {faults.total()} pairs{each}; skipped {reasons}"

"""Where translations go: a stream, or a file that a killed job can go on with.

A file F is written as F.partial. Beside it, F.resume records how much of that is sound, and what it
was made from. The record is replaced only after the lines that it counts are on the disk.
"""

import gzip
import itertools
import json
import logging
import os
import shutil
import stat
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from io import FileIO
from pathlib import Path

from glat_fast.atomic import lock, partial_path, write_atomically
from glat_fast.errors import UserError
from glat_fast.store.folder import check_version
from glat_fast.text.reading import LineDigest, is_gzip

log = logging.getLogger(__name__)

# 1 lacks `handling`. 2 lacks `before_teachers`, which holds for it.
FORMAT_VERSION = 3


@dataclass(frozen=True)
class Record:
    model: str  # a digest of its files, and the options that change its translations
    whole_input: str | None  # unknown for a pipe
    input_so_far: str = LineDigest().text()
    lines: int = 0
    size: int = 0  # in bytes
    handling: str | None = None  # of the text around the model; if unknown, any may go on
    before_teachers: bool = False  # it began when every folder's student translated by default

    @classmethod
    def read(cls, path: Path) -> "Record":
        fields = json.loads(path.read_bytes())
        implied = {"before_teachers": check_version(fields, FORMAT_VERSION) < 3}
        return cls(**implied | fields)


class Stream:
    """Standard output, a pipe or a device."""

    lines = 0  # that were written before this run

    def __init__(self, file: FileIO, name: str, compressed: bool) -> None:
        self._file, self._name, self._compressed = file, name, compressed

    def write(self, lines: list[str]) -> None:
        data = "".join(f"{line}\n" for line in lines).encode()
        # Each write is a whole gzip member, so that a file can be cut after any of them.
        rest = memoryview(gzip.compress(data, 6, mtime=0) if self._compressed else data)
        with _naming(self._name):
            while rest:
                rest = rest[os.write(self._file.fileno(), rest) :]


class Resumable(Stream):
    def __init__(self, file: FileIO, path: Path, job: Record, resume: bool) -> None:
        super().__init__(file, str(partial_path(path)), is_gzip(path))
        self._record_path, self._digest = _record_path(path), LineDigest()
        self._unanswered: deque[str] = deque()
        size = os.fstat(file.fileno()).st_size
        if resume and size:
            job = self._resumed(job, size)
        elif resume:
            log.info("there is nothing to resume: starting at the first line")
        elif size:
            log.warning("starting %s again; --resume would have gone on with it", self._name)
        self._record, self.lines = job, job.lines

    def remaining(self, source: Iterable[str | None]) -> Iterable[str | None]:
        """Skip the lines that are done, and cut off what was written after the last record."""
        source = iter(source)
        self._digest.update(itertools.islice((x for x in source if x is not None), self.lines))
        if self._digest.text() != self._record.input_so_far:
            raise self._refusal("the input has changed")
        self._commit(self._record)
        self._file.truncate(self._record.size)
        return self._noting(source)

    def write(self, lines: list[str]) -> None:
        super().write(lines)
        with _naming(self._name):
            os.fsync(self._file.fileno())
        self._digest.update(self._unanswered.popleft() for _ in lines)
        done, size = self._digest, os.fstat(self._file.fileno()).st_size
        self._commit(replace(self._record, input_so_far=done.text(), lines=done.lines, size=size))

    def advice(self) -> str:
        kept = self._record.lines
        return f"; {self._name} keeps {kept:,} lines, and --resume goes on" if kept else ""

    def _noting(self, source: Iterator[str | None]) -> Iterator[str | None]:
        for line in source:
            if line is not None:
                self._unanswered.append(line)
            yield line

    def _resumed(self, job: Record, size: int) -> Record:
        try:
            old = Record.read(self._record_path)
            if not (0 <= old.size <= size and old.lines >= 0):
                raise ValueError("the file is shorter than this says")
        except (OSError, ValueError, TypeError) as error:
            raise self._refusal(
                f"{self._record_path}: {getattr(error, 'strerror', error)}"
            ) from None
        if old.model != job.model:
            raise self._refusal("the model has changed, or how it searches")
        if old.handling not in (None, job.handling):
            raise self._refusal(
                f"it began with other text options ({old.handling or 'the defaults'})"
            )
        if old.whole_input and job.whole_input and old.whole_input != job.whole_input:
            raise self._refusal("the input has changed")
        return replace(old, whole_input=job.whole_input, handling=job.handling)

    def _refusal(self, cause: str) -> UserError:
        return UserError(f"cannot resume {self._name}: {cause}. Without --resume it starts again")

    def _commit(self, record: Record) -> None:
        fields = {"format_version": FORMAT_VERSION, **asdict(record)}
        with _naming(str(self._record_path)):
            write_atomically(self._record_path, json.dumps(fields).encode())
        self._record = record


@contextmanager
def open_output(
    path: Path | None, job: Record, resume: bool, source: Iterable[str | None]
) -> Iterator[tuple[Stream, Iterable[str | None]]]:
    """The output (standard output for None), and the part of `source` that it still lacks."""
    if path is None or (path.exists() and not path.is_file()):  # these cannot be renamed
        name = str(path or "standard output")
        if resume:
            raise UserError(f"--resume needs --output to name a file, not {name}")
        with FileIO(path or sys.stdout.fileno(), "w", closefd=path is not None) as file:
            yield Stream(file, name, is_gzip(path)), source
        return
    path = path.resolve()
    with FileIO(partial_path(path), "a") as file:
        lock(file, f"another job is writing {partial_path(path)}")
        if path.exists():  # now, so that the text is never more widely readable than it was
            os.fchmod(file.fileno(), stat.S_IMODE(path.stat().st_mode) | stat.S_IWUSR)
        output = Resumable(file, path, job, resume)
        rest = output.remaining(source)
        try:
            yield output, rest
        except UserError as error:
            raise UserError(f"{error}{output.advice()}") from None
        if not os.fstat(file.fileno()).st_size:
            output.write([])  # an empty archive is not an empty file
        if path.exists():
            shutil.copymode(path, partial_path(path))
        partial_path(path).replace(path)
        _record_path(path).unlink()


def stopped_job(path: Path) -> Record | None:
    """None if there is none, or if its record is unsound: `open_output` then says why."""
    with suppress(OSError, ValueError, TypeError):
        if partial_path(path.resolve()).stat().st_size:
            return Record.read(_record_path(path.resolve()))
    return None


def refuse_overwriting(source: Path | None, output: Path | None) -> None:
    """None stands for standard input, and for standard output."""
    read = source.stat() if source else os.fstat(sys.stdin.fileno())
    if output is None:
        written = [os.fstat(sys.stdout.fileno())]
    else:
        files = output.resolve(), _record_path(output.resolve())
        written = [p.stat() for p in (*files, *map(partial_path, files)) if p.exists()]
    if stat.S_ISREG(read.st_mode) and any(os.path.samestat(read, other) for other in written):
        raise UserError(f"the output would overwrite the input, {source or output or 'its file'}")


def _record_path(path: Path) -> Path:
    return Path(f"{path}.resume")


@contextmanager
def _naming(name: str) -> Iterator[None]:
    """A full disk's error names no file. A closed pipe is not an error."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise UserError(f"cannot write {name}: {error.strerror}") from None

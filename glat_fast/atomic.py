"""Files that appear whole or not at all, and have one writer."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from glat_fast.errors import UserError


def partial_path(path: Path) -> Path:
    return path.with_name(path.name + ".partial")


@contextmanager
def naming(path: Path | str) -> Iterator[None]:
    """A write that fails, as on a full disk, does not say to which file."""
    try:
        yield
    except OSError as error:
        if error.errno and error.filename is None:
            error.filename = str(path)
        raise


@contextmanager
def atomically(path: Path, shown_as: Path | None = None) -> Iterator[IO[bytes]]:
    partial = partial_path(path)
    try:
        with naming(shown_as or path), partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except Exception:
        with suppress(OSError):
            partial.unlink()
        raise


def write_atomically(path: Path, data: bytes, shown_as: Path | None = None) -> None:
    with atomically(path, shown_as) as file:
        file.write(data)


def lock(file: IO[bytes], refusal: str) -> None:
    """Until the file is closed or the process ends, however that ends."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise UserError(refusal) from None

"""Files that appear whole or not at all, and have one writer."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from glat_fast.errors import UserError


def partial_path(path: Path) -> Path:
    return path.with_name(path.name + ".partial")


@contextmanager
def atomically(path: Path) -> Iterator[IO[bytes]]:
    partial = partial_path(path)
    with partial.open("wb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)


def write_atomically(path: Path, data: bytes) -> None:
    with atomically(path) as file:
        file.write(data)


def lock(file: IO[bytes], refusal: str) -> None:
    """Until the file is closed or the process ends, however that ends."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise UserError(refusal) from None

"""The folder of --out: one job at a time, and no new run on top of another's files."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from glat_fast.errors import UserError
from glat_fast.model import folder
from glat_fast.training import tokenised
from glat_fast.training.checkpoint import CHECKPOINT, WORK
from glat_fast.training.metrics import METRICS
from glat_fast.training.recipe import RECIPE

VALID = f"{WORK}/valid.json"
UNSTARTED = f"{WORK}/unstarted"  # until the first checkpoint: so far there is nothing to lose
_LOCK = ".lock"


@contextmanager
def held(out: Path) -> Iterator[None]:
    """The lock ends with the process, however that ends. A refused run leaves no folder."""
    if out.exists() and not out.is_dir():
        raise UserError(f"--out {out} is a file, not a folder")
    made = [path for path in (out, *out.parents) if not path.exists()]
    out.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(out / _LOCK).acquire(blocking=False)
    except Timeout:
        raise UserError(f"another job is training in {out}") from None
    try:
        with lock:
            try:
                yield
            finally:
                (out / _LOCK).unlink(missing_ok=True)
    finally:
        with suppress(OSError):
            for path in made:
                path.rmdir()


def check_free(out: Path) -> None:
    """`out` must be able to take a new run."""
    names = [CHECKPOINT, METRICS, RECIPE, *folder.FILES, *folder.EXTRA_FILES]
    names += [str(path.relative_to(out)) for path in sorted(out.glob(f"{WORK}/step-*"))]
    if not (out / UNSTARTED).exists():
        names += [VALID, *(f"{WORK}/{name}" for name in tokenised.FILES)]
    for name in names:
        if (out / name).exists():
            advice = "add --resume, or choose" if name == CHECKPOINT else "choose"
            raise UserError(f"{out} already holds {name}: {advice} another --out")

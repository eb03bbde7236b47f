"""Takes a training run to its end: what `train` and `convert` share."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from typer import Exit

from glat_fast.cli import options
from glat_fast.cli.console import progress
from glat_fast.errors import UserError

if TYPE_CHECKING:
    from glat_fast.training.checkpoint import Checkpoint
    from glat_fast.training.inputs import Valid
    from glat_fast.training.ranks import Ranks

log = logging.getLogger(__name__)


@contextmanager
def job(out: Path, device: str | None, threads: int | None) -> Iterator["Ranks"]:
    """Joins the ranks, and has `out` to itself."""
    from glat_fast.hardware import is_out_of_memory
    from glat_fast.training import place
    from glat_fast.training.checkpoint import CHECKPOINT
    from glat_fast.training.crowding import giving_way
    from glat_fast.training.ranks import joined

    options.use_threads(threads)
    with joined(device, threads) as ranks, ExitStack() as stack:

        def lock() -> None:
            stack.enter_context(place.held(out))

        ranks.first(lock)
        if ranks.device.type == "cpu":
            stack.enter_context(giving_way())
        try:
            yield ranks
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
            advice = "choose a smaller model, or "
            if (out / CHECKPOINT).exists():
                advice = "add --resume and "
            raise UserError(
                f"out of memory on {ranks.device}: {advice}lower --batch-tokens "
                "(train's --accumulate keeps a step's size)"
            ) from None


def train(
    run: "Checkpoint", valid: "Valid | None", out: Path, ranks: "Ranks", precision: str | None
) -> None:
    from glat_fast import hardware
    from glat_fast.training.loop import Trainer

    fits_fp16 = run.config.form.fits_fp16
    precision = hardware.resolve_precision(precision, ranks.device, fits_fp16=fits_fp16)
    trainer, at = Trainer(run, valid, out, ranks, hardware.PRECISIONS[precision]), run.position
    where = ranks.device if ranks.count == 1 else f"{ranks.count} {ranks.device.type} ranks"
    model = f"{run.config.arch}, {run.settings.preset}"
    log.info("%s, on %s in %s, from step %d", model, where, precision, at.step)
    with progress(shown=ranks.index == 0) as bar:
        task = bar.add_task("training", total=1)
        ended = trainer.train(lambda done: bar.update(task, completed=done))
    if not ended:
        log.info("stopped and saved at step %d; add --resume to go on", at.step)
        raise Exit(130)
    if run.out_of_patience():
        log.info("stopped early: %d validations in a row brought no better BLEU", at.stale)
    log.info("%s holds %s", out, at.kept())

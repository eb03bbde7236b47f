"""Takes a training run to its end: what `train` and `convert` share."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING

from typer import Exit

from glat_fast.cli.console import progress

if TYPE_CHECKING:
    from glat_fast.training.best import Valid
    from glat_fast.training.checkpoint import Checkpoint
    from glat_fast.training.ranks import Ranks

log = logging.getLogger(__name__)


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
    log.info("%s holds %s", out, at.kept())

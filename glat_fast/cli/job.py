"""Runs a text through a model: what `translate` and `distill` share."""

import logging
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING

from rich.progress import BarColumn
from typer import Exit

from glat_fast.cli.console import console, progress
from glat_fast.reading import Reader

if TYPE_CHECKING:
    from glat_fast.translation.hub import HubPlan
    from glat_fast.translation.plan import Plan

log = logging.getLogger(__name__)

LOG_SECONDS = 30  # between reports, where there is no terminal for a bar


def file_or_stream(path: Path | None) -> Path | None:
    """None stands for standard input, or for standard output."""
    return None if path == Path("-") else path


def run(
    plan: "Plan | HubPlan",
    device: str | None,
    reader: Reader,
    source: Path | None,
    output: Path | None,
    resume: bool,
) -> None:
    from glat_fast import hardware
    from glat_fast.translation.hypotheses import json_line
    from glat_fast.translation.output import Record, open_output, refuse_overwriting, stopped_job
    from glat_fast.translation.schedule import translations
    from glat_fast.translation.windows import windows
    from glat_fast.translation.workers import open_engines

    refuse_overwriting(source, output)
    stopped = stopped_job(output) if resume and output else None
    if stopped and stopped.before_teachers:
        plan = plan.as_begun(stopped.model)
    devices = hardware.resolve_devices(device)
    typed = source is None and sys.stdin.isatty()
    on_screen = typed or (output is None and sys.stdout.isatty())
    with open_engines(plan.engine, devices) as engines:
        total, digest = reader.survey() or (None, None)
        job = Record(plan.identity() if output else "", digest, handling=plan.handling.identity())
        with (
            open_output(output, job, resume, reader.with_pauses()) as (out, lines),
            _meter(out.lines, total, shown=not on_screen) as count,
        ):
            parts = windows(lines, plan.window_lines(devices[0]), out.lines + 1)
            try:
                for done in translations(engines, parts):
                    out.write([x if isinstance(x, str) else json_line(x) for x in done])
                    count(len(done))
            except BrokenPipeError:
                raise Exit(128 + signal.SIGPIPE) from None


@contextmanager
def _meter(before: int, total: int | None, shown: bool) -> Iterator[Callable[[int], None]]:
    """A function that counts lines, and reports the rate and the time left."""
    done, start = before, time.monotonic()
    logged = start

    def count(lines: int) -> None:
        nonlocal done, logged
        done, now = done + lines, time.monotonic()
        rate = (done - before) / (now - start)
        text = f"{done:,} lines, {rate:,.0f} a second"
        if total is not None and total >= done:
            left = timedelta(seconds=round((total - done) / rate))
            text = f"{done:,} of {total:,} lines, {rate:,.0f} a second, {left} left"
        bar.update(task, completed=done, description=text)
        if shown and not console.is_terminal and now - logged >= LOG_SECONDS:
            log.info(text)
            logged = now

    with progress(BarColumn(), "{task.description}", shown=shown) as bar:
        task = bar.add_task("", total=total, completed=before)
        yield count

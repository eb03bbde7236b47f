"""Follows a run's steps: their means and speed for the reports, and whether it has diverged."""

import math
from datetime import timedelta

import torch
from torch import Tensor

from glat_fast.errors import UserError
from glat_fast.training.checkpoint import Checkpoint
from glat_fast.training.metrics import Report

FIRST_PAUSE, LONGEST_PAUSE = 2, 30  # seconds between lines of progress; each doubles the last
MAX_SKIPPED_IN_A_ROW = 25  # fp16 can need 10 to find its loss scale
MAX_LOSS_GROWTH = 10  # at the end, over the first step's loss


class Diverged(UserError):
    pass


class Watch:
    """It holds the steps since the last report. Reading them is where a GPU is waited for."""

    def __init__(self, run: Checkpoint) -> None:
        self._run, at = run, run.position
        self._began = at.seconds, run.settings.fraction_done(at.step, at.seconds)
        self._pause, self._next_line, self._in_a_row = FIRST_PAUSE, -math.inf, 0
        self.restart(at.seconds)

    def restart(self, seconds: float) -> None:
        """After a report, whose validation does not count against the speed."""
        self._steps: list[Tensor] = []
        self._tokens, self._since = 0, seconds

    def add(self, result: Tensor, tokens: int) -> None:
        """`result` is that of `Learner.step`."""
        self._steps.append(result)
        self._tokens += tokens

    def line_due(self) -> bool:
        return self._run.position.seconds >= self._next_line

    def report(self, lr: float) -> Report:
        run, at = self._run, self._run.position
        good, *sums = torch.stack(self._steps).sum(0).tolist()
        loss, *shares = (value / good if good else math.nan for value in sums)
        if good and not at.first_loss:
            at.first_loss = loss
        ended = run.settings.glance_until < run.settings.fraction_done(at.step, at.seconds)
        accuracy, revealed = shares if run.config.architecture.glances and not ended else [None] * 2
        speed = round(self._tokens / max(at.seconds - self._since, 1e-6))
        self._next_line = at.seconds + self._pause
        self._pause = min(2 * self._pause, LONGEST_PAUSE)
        place = at.step, at.epoch + 1, at.seconds / 60
        return Report(*place, lr, loss, accuracy, revealed, tokens_per_second=speed)

    def left(self) -> timedelta:
        """At the pace since this job began, validations included."""
        at, (seconds, before) = self._run.position, self._began
        done = self._run.settings.fraction_done(at.step, at.seconds)
        return timedelta(seconds=round((1 - done) * (at.seconds - seconds) / (done - before or 1)))

    def judge(self, report: Report, last: bool) -> int:
        """Counts the skipped steps. Raises Diverged if going on, or ending well, would mislead."""
        at, good = self._run.position, torch.stack(self._steps)[:, 0].tolist()
        at.skipped += good.count(0)
        for each in good:
            self._in_a_row = 0 if each else self._in_a_row + 1
        if self._in_a_row >= MAX_SKIPPED_IN_A_ROW:
            cause = f"{self._in_a_row} steps in a row were non-finite"
        elif 2 * at.skipped > at.step and (last or at.skipped >= MAX_SKIPPED_IN_A_ROW):
            cause = f"{at.skipped} of {at.step} steps were non-finite"
        elif last and at.first_loss and report.loss > MAX_LOSS_GROWTH * max(at.first_loss, 10):
            cause = f"the loss grew from {at.first_loss:.3g} to {report.loss:.3g}"
        else:
            return good.count(0)
        raise Diverged(f"training diverged: {cause}")

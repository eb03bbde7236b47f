"""Follows a run's steps: whether it has diverged, and its reports."""

import csv
import math
from datetime import timedelta
from importlib.util import find_spec
from typing import NamedTuple

import torch
from torch import Tensor

from glat_fast.atomic import naming
from glat_fast.errors import UserError
from glat_fast.store.owner import Owner
from glat_fast.training.checkpoint import Checkpoint

METRICS, EVENTS = "metrics.csv", "tensorboard"
FIRST_PAUSE, LONGEST_PAUSE = 2, 30  # seconds between lines of progress; each doubles the last
MAX_SKIPPED_IN_A_ROW = 25  # fp16 can need 10 to find its loss scale


class Report(NamedTuple):
    """The loss and the shares are means since the last report. None is an empty cell."""

    step: int
    epoch: int
    minutes: float
    learning_rate: float
    loss: float
    first_pass_accuracy: float | None
    revealed: float | None
    valid_bleu: float | None = None
    valid_loss: float | None = None
    valid_revealed: float | None = None
    tokens_per_second: int | None = None  # of the targets
    valid_chrf: float | None = None

    def __str__(self) -> str:
        shown = [
            text.format(value)
            for name, text in _SHOWN.items()
            if (value := getattr(self, name)) is not None
        ]
        return "  ".join(shown)


_SHOWN = {
    "step": "step {}",
    "epoch": "epoch {}",
    "minutes": "{:.1f} min",
    "loss": "loss {:.3f}",
    "first_pass_accuracy": "first-pass accuracy {:.1%}",
    "revealed": "revealed {:.1%}",
    "valid_bleu": "valid BLEU {:.2f}",
    "valid_chrf": "valid chrF {:.2f}",
    "valid_loss": "valid loss {:.3f}",
    "valid_revealed": "valid revealed {:.1%}",
    "tokens_per_second": "{:,} tokens/s",
}


def check_tensorboard() -> None:
    if find_spec("tensorboard") is None:
        raise UserError("--tensorboard needs that package: pip install 'glat-fast[tensorboard]'")


class Metrics:
    def __init__(self, owner: Owner, step: int, tensorboard: bool) -> None:
        """Drops the reports after `step`, which a resumed run will write again."""
        self._path, self._events = owner.path / METRICS, None
        lines = [",".join(Report._fields).encode() + b"\n"]
        for line in self._path.read_bytes().splitlines(True) if self._path.exists() else ():
            first = line.partition(b",")[0]
            if line.endswith(b"\n") and first.isdigit() and int(first) <= step:
                newer_columns = len(Report._fields) - 1 - line.count(b",")
                lines.append(line.rstrip() + b"," * newer_columns + b"\n")
        owner.write(METRICS, b"".join(lines))
        if tensorboard:
            from torch.utils.tensorboard import SummaryWriter

            self._events = SummaryWriter(str(owner.path / EVENTS), purge_step=step + 1)

    def append(self, report: Report) -> None:
        with naming(self._path), self._path.open("a", newline="") as file:
            cells = (f"{value:.6g}" if isinstance(value, float) else value for value in report)
            csv.writer(file, lineterminator="\n").writerow(cells)
        if self._events is not None:
            for name, value in report._asdict().items():
                if name != "step" and value is not None:
                    group = "valid" if name.startswith("valid_") else "train"
                    tag = f"{group}/{name.removeprefix('valid_')}"
                    self._events.add_scalar(tag, value, report.step)
            self._events.flush()

    def close(self) -> None:
        if self._events is not None:
            self._events.close()


class Diverged(UserError):
    pass


class Watch:
    """It holds the steps since the last report. Reading them is where a GPU is waited for."""

    def __init__(self, state: Checkpoint) -> None:
        self._state, at = state, state.position
        self._began = at.seconds, state.run.fraction_done(at.step, at.seconds)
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
        return self._state.position.seconds >= self._next_line

    def report(self, lr: float) -> Report:
        state, at = self._state, self._state.position
        good, *sums = torch.stack(self._steps).sum(0).tolist()
        loss, *shares = (value / good if good else math.nan for value in sums)
        ended = state.run.glance_until < state.run.fraction_done(at.step, at.seconds)
        accuracy, revealed = (
            shares if state.config.architecture.glances and not ended else [None] * 2
        )
        speed = round(self._tokens / max(at.seconds - self._since, 1e-6))
        self._next_line = at.seconds + self._pause
        self._pause = min(2 * self._pause, LONGEST_PAUSE)
        place = at.step, at.epoch + 1, at.seconds / 60
        return Report(*place, lr, loss, accuracy, revealed, tokens_per_second=speed)

    def left(self) -> timedelta:
        """At the pace since this job began, validations included."""
        at, (seconds, before) = self._state.position, self._began
        done = self._state.run.fraction_done(at.step, at.seconds)
        return timedelta(seconds=round((1 - done) * (at.seconds - seconds) / (done - before or 1)))

    def judge(self, last: bool) -> int:
        """Counts the skipped steps. Raises Diverged if going on, or ending well, would mislead."""
        at, good = self._state.position, torch.stack(self._steps)[:, 0].tolist()
        at.skipped += good.count(0)
        for each in good:
            self._in_a_row = 0 if each else self._in_a_row + 1
        if self._in_a_row >= MAX_SKIPPED_IN_A_ROW:
            cause = f"{self._in_a_row} steps in a row were non-finite"
        elif 2 * at.skipped > at.step and (last or at.skipped >= MAX_SKIPPED_IN_A_ROW):
            cause = f"{at.skipped} of {at.step} steps were non-finite"
        else:
            return good.count(0)
        raise Diverged(f"training diverged: {cause}")

"""A run's reports: a row of metrics.csv for each, and if asked for, TensorBoard's events."""

import csv
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from glat_fast.atomic import write_atomically
from glat_fast.errors import UserError

METRICS, EVENTS = "metrics.csv", "tensorboard"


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
    "valid_loss": "valid loss {:.3f}",
    "valid_revealed": "valid revealed {:.1%}",
    "tokens_per_second": "{:,} tokens/s",
}


def check_tensorboard() -> None:
    if find_spec("tensorboard") is None:
        raise UserError("--tensorboard needs that package: pip install 'glat-fast[tensorboard]'")


class Metrics:
    def __init__(self, folder: Path, step: int, tensorboard: bool) -> None:
        """Drops the reports after `step`, which a resumed run will write again."""
        self._path, self._events = folder / METRICS, None
        lines = [",".join(Report._fields).encode() + b"\n"]
        for line in self._path.read_bytes().splitlines(True) if self._path.exists() else ():
            first = line.partition(b",")[0]
            if line.endswith(b"\n") and first.isdigit() and int(first) <= step:
                newer_columns = len(Report._fields) - 1 - line.count(b",")
                lines.append(line.rstrip() + b"," * newer_columns + b"\n")
        write_atomically(self._path, b"".join(lines))
        if tensorboard:
            from torch.utils.tensorboard import SummaryWriter

            self._events = SummaryWriter(str(folder / EVENTS), purge_step=step + 1)

    def append(self, report: Report) -> None:
        with self._path.open("a", newline="") as file:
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

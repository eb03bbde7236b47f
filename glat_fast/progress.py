"""Progress and messages, on standard error."""

import logging

from rich.console import Console
from rich.progress import Progress, ProgressColumn

console = Console(stderr=True)


class ConsoleHandler(logging.Handler):
    """Prints above any progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        label = "" if record.levelno == logging.INFO else f"{record.levelname.lower()}: "
        console.out(label + record.getMessage(), highlight=False)


def progress(
    *columns: str | ProgressColumn, shown: bool = True, auto_refresh: bool = True
) -> Progress:
    """A bar that only a terminal gets."""
    return Progress(
        *columns,
        console=console,
        auto_refresh=auto_refresh,
        transient=True,
        redirect_stdout=False,
        refresh_per_second=2,
        disable=not (shown and console.is_terminal),
    )

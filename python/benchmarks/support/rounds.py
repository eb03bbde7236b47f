"""Times translators from text to text. Each has a process of its own, and they take turns."""

import multiprocessing
import re
import time
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from pathlib import Path
from typing import Any

import typer

BATCHES, SINGLE = "Batches", "One at a time"

_held: Any  # in a contender's process


def _hold(module: str, name: str, *args: Any) -> None:
    global _held
    _held = getattr(import_module(module), name)(*args)


def _call(method: str, *args: Any) -> Any:
    return getattr(_held, method)(*args)


def _timed(mode: str, lines: list[str]) -> tuple[float, list[str]]:
    _held.translate(lines[:2])
    start = time.perf_counter()
    parts = [lines] if mode == BATCHES else [[line] for line in lines]
    output = [line for part in parts for line in _held.translate(part)]
    return len(lines) / (time.perf_counter() - start), output


def _peak_bytes() -> int:
    """getrusage would count what the parent held when it started this process."""
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])


class Contender:
    """An object in another process, which loads only its own side's libraries."""

    def __init__(self, module: str, name: str, *args: Any) -> None:
        self._pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self._pool.submit(_hold, module, name, *args).result()

    def call(self, method: str, *args: Any) -> Any:
        return self._pool.submit(_call, method, *args).result()

    def peak_bytes(self) -> int:
        return self._pool.submit(_peak_bytes).result()

    def speed(self, mode: str, lines: list[str]) -> float:
        return self.timed(mode, lines)[0]

    def timed(self, mode: str, lines: list[str]) -> tuple[float, list[str]]:
        """Sentences a second, and their translations."""
        return self._pool.submit(_timed, mode, lines).result()


def tuned_peer(model: Any, cores: int, mode: str, lines: list[str]) -> tuple[Contender, Any]:
    """A `peer.Model` under its best library and threads, and then batch size."""
    from support import peer

    peers = {name: Contender("support.peer", "Peer", model, cores, name) for name in peer.LIBRARIES}

    def fastest(tunings: list[peer.Tuning], sample: list[str]) -> peer.Tuning:
        speeds = {}
        for tuning in tunings:
            (one := peers[tuning.library]).call("tune", tuning)
            speeds[tuning] = one.speed(mode, sample)
            typer.echo(f"{mode}, {tuning}: {speeds[tuning]:.1f} sentences/s", err=True)
        return max(speeds, key=speeds.__getitem__)

    tunings = [
        peer.Tuning(workers, 1024, library, "int8") for library in peers for workers in {1, cores}
    ]
    best = fastest(tunings, lines[:: max(8, len(lines) // 200)])
    if mode == BATCHES:
        sizes, sample = (1024, 2048, 4096, 8192), lines[:: max(1, len(lines) // 750)]
        best = fastest([best._replace(batch_tokens=size) for size in sizes], sample)
    peers[best.library].call("tune", best)
    return peers[best.library], best

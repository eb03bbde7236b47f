"""Keeps a job's threads from spinning while another program needs their cores.

An OpenMP thread spins as it waits, which is fastest on free cores. On a shared one it spins on the
time that the thread it waits for needs. GNU OpenMP reads its spin count only once, but all but
stops spinning while it has more threads than cores. So a crowded job parks some idle ones. Unlike
fewer threads, that changes no result.
"""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from threading import Event, Thread
from typing import NamedTuple

import psutil
import torch

INTERVAL = 0.2  # seconds; two in a row must agree
TOLERANCE = 0.4  # of a core


class _Use(NamedTuple):
    """In seconds, on the cores that this process may use."""

    wall: float
    own: float
    total: float

    @classmethod
    def now(cls, cores: set[int]) -> "_Use":
        times = (each for core, each in enumerate(psutil.cpu_times(percpu=True)) if core in cores)
        busy = sum(each.user + each.nice + each.system for each in times)
        return cls(time.monotonic(), time.process_time(), busy)


@contextmanager
def giving_way() -> Iterator[None]:
    if sys.platform != "linux" or (threads := torch.get_num_threads()) == 1:
        yield
        return
    ended = Event()
    watcher = Thread(target=_watch, args=(threads, os.sched_getaffinity(0), ended), daemon=True)
    watcher.start()
    try:
        yield
    finally:
        ended.set()
        watcher.join()


def _watch(threads: int, cores: set[int], ended: Event) -> None:
    before, was_crowded, parked = _Use.now(cores), False, False
    with ExitStack() as parking:
        while not ended.wait(INTERVAL):
            now = _Use.now(cores)
            wall, own, total = (a - b for a, b in zip(now, before, strict=True))
            before = now
            if own < TOLERANCE * wall:  # an idle job learns nothing
                was_crowded = parked
                continue
            crowded = (total - own) / wall > max(0, len(cores) - threads) + TOLERANCE
            if crowded == was_crowded != parked:
                if parked := crowded:
                    for _ in range(1 + max(0, len(cores) - threads) // (threads - 1)):
                        parking.enter_context(_idle_team())
                else:
                    parking.close()
            was_crowded = crowded


@contextmanager
def _idle_team() -> Iterator[None]:
    """A thread's first parallel op starts a team of its own, which ends with that thread."""
    released = Event()

    def park() -> None:
        torch.ones(1 << 18)
        released.wait()

    (thread := Thread(target=park, daemon=True)).start()
    try:
        yield
    finally:
        released.set()
        thread.join()

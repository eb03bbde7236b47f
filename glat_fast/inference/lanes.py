"""Parts a CPU's threads into lanes, each of which runs batches of its own.

Threads that share a batch wait for each other after every kernel, and for Python between kernels.
"""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

import torch

MOST_LANES = 4  # they share the GIL, and each reads all the weights

_Part, _Result = TypeVar("_Part"), TypeVar("_Result")
_Check = Callable[[], None]


def count() -> int:
    """As many as share the threads evenly."""
    return max(n for n in range(1, MOST_LANES + 1) if torch.get_num_threads() % n == 0)


def run(work: Callable[[_Part, _Check], _Result], parts: Sequence[_Part]) -> list[_Result]:
    """A lane for each part. `work` should call its check often, which raises if nobody waits."""
    lanes, abandoned = _lanes(len(parts), torch.get_num_threads()), threading.Event()

    def check() -> None:
        if abandoned.is_set():
            raise InterruptedError

    try:
        tasks = [lane.submit(work, part, check) for lane, part in zip(lanes, parts, strict=True)]
        return [task.result() for task in tasks]
    finally:
        abandoned.set()


@cache
def _lanes(count: int, threads: int) -> list[ThreadPoolExecutor]:
    """They last, since a thread keeps its buffers and its recordings."""

    def narrow() -> None:
        torch.get_num_threads()  # a thread's first call would undo the next
        torch.set_num_threads(threads // count)

    lanes = [ThreadPoolExecutor(1, "glat-fast") for _ in range(count)]
    for lane in lanes:
        lane.submit(narrow).result()
    torch.set_num_threads(threads)  # later threads start with the count that was set last
    return lanes


os.register_at_fork(after_in_child=_lanes.cache_clear)
